package certmanager

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// Certificate has the fields of cert-manager's Certificate that tests inspect.
type Certificate struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		SecretName                    string
		IssuerRef                     struct{ Group, Kind, Name string }
		DNSNames, IPAddresses, Usages []string
		Duration                      metav1.Duration
		PrivateKey                    struct {
			Algorithm string
			Size      int
		}
		SecretTemplate struct{ Labels, Annotations map[string]string }
	}
	Status status
}

type status struct {
	Conditions  []metav1.Condition `json:"conditions"`
	RenewalTime metav1.Time        `json:"renewalTime,omitzero"`
}

func resourcePath(in *fixture.Installation, resource string) string {
	return "/apis/cert-manager.io/v1/namespaces/" + in.Namespace + "/" + resource
}

func getResource(ctx context.Context, in *fixture.Installation, resource string, into any) error {
	body, _, err := in.Cluster.API.Do(ctx, http.MethodGet, resourcePath(in, resource), nil)
	if err != nil {
		return err
	}
	return json.Unmarshal(body, into)
}

func applySpec(in *fixture.Installation, kind, name, spec string) {
	in.T.Helper()
	body := fmt.Appendf(nil, `{"apiVersion":"cert-manager.io/v1","kind":%q,"metadata":{"name":%q},"spec":%s}`, kind, name,
		spec)
	_, _, err := in.Cluster.API.Do(in.T.Context(), http.MethodPatch,
		resourcePath(in, strings.ToLower(kind)+"s/"+name)+"?force=true&fieldManager=admin", body)
	scope.Must(in.T, err)
}

// writeStatus replaces c's status, unless c has changed since it was read.
func writeStatus(ctx context.Context, in *fixture.Installation, c Certificate) error {
	patch, err := json.Marshal(map[string]any{
		"metadata": map[string]string{"resourceVersion": c.ResourceVersion},
		"status":   c.Status,
	})
	if err != nil {
		return err
	}
	object := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "cert-manager.io/v1",
		"kind":       "Certificate",
		"metadata":   map[string]any{"namespace": in.Namespace, "name": c.Name},
	}}
	return in.Cluster.Client.Status().Patch(ctx, object, client.RawPatch(types.MergePatchType, patch))
}

// SetIssuer creates or changes an Issuer that signs with ca or, if that is nil, a SelfSigned one.
func SetIssuer(in *fixture.Installation, name string, ca *testpki.Cert) {
	in.T.Helper()
	spec := `{"selfSigned":{}}`
	if ca != nil {
		in.WriteSecret(name+"-ca", fixture.EncodeKeyPair(ca))
		spec = fmt.Sprintf(`{"ca":{"secretName":"%s-ca"}}`, name)
	}
	applySpec(in, "Issuer", name, spec)
}

// SetCertificate applies a Certificate's spec, given as JSON, as the field manager "admin".
func SetCertificate(in *fixture.Installation, name, spec string) {
	in.T.Helper()
	applySpec(in, "Certificate", name, spec)
}

// GetCertificate waits until the named Certificate exists, and returns it.
func GetCertificate(in *fixture.Installation, name string) Certificate {
	in.T.Helper()
	var c Certificate
	wait.Until(in.T, "the Certificate exists", func() error {
		return getResource(in.T.Context(), in, "certificates/"+name, &c)
	})
	return c
}

// DeleteCertificate deletes a Certificate, but not its Secret.
func DeleteCertificate(in *fixture.Installation, name string) {
	in.T.Helper()
	_, _, err := in.Cluster.API.Do(in.T.Context(), http.MethodDelete, resourcePath(in, "certificates/"+name), nil)
	scope.Must(in.T, err)
}

// RenewCertificate triggers a reissue, as `cmctl renew` does.
func RenewCertificate(in *fixture.Installation, name string) {
	in.T.Helper()
	setIssuing(in, name, metav1.Condition{Status: metav1.ConditionTrue, Reason: "ManuallyTriggered"})
}

// FailIssuance records a failed issuance, as the controller does when an issuer rejects a request.
func FailIssuance(in *fixture.Installation, name, message string) {
	in.T.Helper()
	setIssuing(in, name, metav1.Condition{Status: metav1.ConditionFalse, Reason: "Failed", Message: message})
}

func setIssuing(in *fixture.Installation, name string, condition metav1.Condition) {
	in.T.Helper()
	condition.Type = "Issuing"
	wait.Until(in.T, "the condition Issuing is set", func() error {
		c := GetCertificate(in, name)
		if !meta.SetStatusCondition(&c.Status.Conditions, condition) {
			return errors.New("the previous Issuing condition has not been processed")
		}
		return writeStatus(in.T.Context(), in, c)
	})
}
