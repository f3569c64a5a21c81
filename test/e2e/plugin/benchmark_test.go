package plugin

import (
	"fmt"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/hookcert/hookcert/test/internal/fake/kubelet"
	"github.com/hookcert/hookcert/test/internal/fake/service"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/operator/plugin"
	"github.com/hookcert/hookcert/test/internal/testpki"
)

// BenchmarkCheckAllNamespaces runs `check -A` on 50 Services, each with a
// Deployment, a pod, a webhook configuration and ten CRDs of about 50 KiB. One
// pod is on a node that does not respond. Run it without the race detector:
//
//	go test -C test ./e2e/plugin -run '^$' -bench CheckAllNamespaces -benchtime 5x
func BenchmarkCheckAllNamespaces(b *testing.B) {
	const serviceCount = 50
	const crdsPerService = 10
	node := kubelet.Start(b)
	for i := range serviceCount {
		w := operator.NewWorkload(b, node, fixture.Validating)
		ca := testpki.NewCA(b, testpki.Spec{})
		w.SetBundle(fixture.Validating, ca.PEM())
		for n := range crdsPerService {
			scope.Must(b, node.Cluster.Client.Create(b.Context(), newLargeCRD(w, n, ca)))
		}
		w.Deploy(w.Template())
		if pod := w.ServeStatic(w.IssueLeaf(ca), service.AlwaysReady); i == 0 {
			pod.HangPortForward()
		}
	}
	p := plugin.NewForConfig(b, node.Cluster.API.Config())

	plugin.BuildBinary(b)
	var out plugin.Output
	for b.Loop() {
		out = p.Run("check", "-A", "-o", "json")
	}
	verifiedCount := 0
	for _, s := range out.Expect(2, "no answer").ParseReport().Services {
		if s.CountState("Trusted") == 1+crdsPerService {
			verifiedCount++
		}
	}
	if verifiedCount != serviceCount-1 {
		b.Errorf("%d Services were verified, expected %d", verifiedCount, serviceCount-1)
	}
}

// newLargeCRD returns a CRD with no served version, which avoids most of the API server's work and does not reduce
// the object's size.
func newLargeCRD(w *operator.Workload, n int, ca *testpki.Cert) *apiextensionsv1.CustomResourceDefinition {
	fields := map[string]apiextensionsv1.JSONSchemaProps{}
	for i := range 100 {
		fields[fmt.Sprint("field", i)] = apiextensionsv1.JSONSchemaProps{
			Type: "string", Description: strings.Repeat("It describes a field. ", 10),
		}
	}
	crd := w.Manifest(fixture.CRD).(*apiextensionsv1.CustomResourceDefinition)
	crd.Spec.Names = apiextensionsv1.CustomResourceDefinitionNames{
		Kind: fmt.Sprint("Gadget", n), Plural: fmt.Sprint("gadgets", n),
	}
	crd.Name = crd.Spec.Names.Plural + "." + crd.Spec.Group
	crd.Spec.Conversion.Webhook.ClientConfig.CABundle = ca.PEM()
	for v := range crd.Spec.Versions {
		crd.Spec.Versions[v].Served = false
		crd.Spec.Versions[v].Schema.OpenAPIV3Schema.Properties = fields
	}
	return crd
}
