package inject

import (
	"bytes"
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

const (
	injectFromCertificate = "cert-manager.io/inject-ca-from"
	injectFromSecret      = "cert-manager.io/inject-ca-from-secret"
)

// injectionAnnotations ask another program to write the caBundle of every entry in an object.
var injectionAnnotations = []string{
	injectFromCertificate, injectFromSecret, "cert-manager.io/inject-apiserver-ca",
	"service.beta.openshift.io/inject-cabundle", "service.alpha.openshift.io/inject-cabundle",
}

// releaseTargets removes what would keep hookcert from writing the bundles, or would undo its writes.
func (in *injector) releaseTargets(servers []*server) {
	byHost, oldCertificates := map[string]*server{}, map[string]bool{}
	for _, s := range servers {
		for _, c := range in.suppliers.certificates {
			if !s.keepsBundles && slices.Contains(s.oldSecrets, c.secret) {
				oldCertificates[c.ref.Namespace+"/"+c.ref.Name] = true
			}
		}
		for _, host := range s.hosts() {
			byHost[host] = cmp.Or(byHost[host], s)
		}
	}
	for _, object := range in.input.Targets {
		var ours, others []string
		for i, call := range object.ClientConfigs {
			host := target.Host(call.Config)
			s := byHost[host]
			switch {
			case host == "" || object.SkipVerify:
			case s == nil || !(target.Server{Hosts: s.hosts(), Ports: s.urlPorts()}).IsCalledBy(call.Config):
				others = appendNew(others, host)
				if call.Config.URL != nil {
					in.notef("%s calls %s by URL, which is left as it is; if that is the operator, pass --%s", object.Ref(), host, urlFlag)
				}
			case s.keepsBundles:
				others = appendNew(others, host)
				fixed := holdsCertificate(call.Config.CABundle)
				in.editCall(object, i, !fixed)
				if fixed || target.ExternalInjector(&object.Meta) != "" {
					in.notef("%s keeps its injection annotation or fixed caBundle, because the input does not show that %s has a ca.crt to publish there", object.Ref(), s)
				}
			default:
				ours = appendNew(ours, host)
				in.editCall(object, i, true)
			}
		}
		switch manager := target.ExternalInjector(&object.Meta); {
		case len(ours)+len(others) == 0 && oldCertificates[object.Meta.Annotations[injectFromCertificate]]:
			// kubebuilder's scaffold annotates a CRD that has no conversion webhook too.
			in.removeAnnotations(object.Ref(), injectFromCertificate)
		case len(ours) == 0:
		case object.Meta.Labels["olm.webhook-description-generate-name"] != "":
			in.failf("%s belongs to OLM, which writes its caBundle; pass the operator's own manifests, not a copy from a cluster", object.Ref())
		case manager != "" && len(others) > 0:
			in.failf("%s calls both %s and %s, and %s writes the caBundle of all its entries or of none; split it in two", object.Ref(), ours[0], others[0], manager)
		default:
			in.removeAnnotations(object.Ref(), injectionAnnotations...)
		}
	}
}

// hasOnlyCRDs reports whether the input is a chart of CRDs, whose server is in another.
func (in *injector) hasOnlyCRDs() bool {
	notCRD := func(t *target.Object) bool { return t.Ref().Type != target.CRD }
	return len(in.input.Targets) > 0 && len(in.input.Workloads)+len(in.input.Services) == 0 && !slices.ContainsFunc(in.input.Targets, notCRD)
}

// releaseCRDs is releaseTargets for such a chart.
func (in *injector) releaseCRDs([]*server) {
	called := slices.DeleteFunc(in.input.Installations(), func(service *model.Installation) bool { return !in.isChosen(service) })
	in.checkServiceChoice(called, false)
	for _, service := range called {
		for _, t := range service.Targets {
			in.editCall(t.Object, 0, true)
			in.removeAnnotations(t.Ref, injectionAnnotations...)
			in.notef("the server behind %s must have %s in its --%s", service.Ref, target.Name(t.Ref), targetsFlag)
		}
	}
}

// holdsCertificate tells a fixed bundle from a placeholder.
func holdsCertificate(bundle []byte) bool {
	return bytes.Contains(bundle, []byte("-----BEGIN CERTIFICATE-----"))
}

// clientConfig returns the part of a target that has the service and the caBundle of its call i.
func clientConfig(kind resource.Type, object *unstructured.Unstructured, i int) (map[string]any, error) {
	switch kind {
	case target.CRD:
		return mapAt(object.Object, "spec", "conversion", "webhook", "clientConfig")
	case target.APIService:
		return mapAt(object.Object, "spec")
	}
	webhook, err := itemAt(object.Object, "webhooks", i)
	if err != nil {
		return nil, err
	}
	return mapAt(webhook, "clientConfig")
}

// editCall removes the bundle of a target's call i if asked to, and gives its Service the namespace that the API server requires.
func (in *injector) editCall(t *target.Object, i int, removeBundle bool) {
	ref, call := t.Ref(), t.ClientConfigs[i]
	in.edit(ref, func(object *unstructured.Unstructured) error {
		config, err := clientConfig(ref.Type, object, i)
		if err != nil {
			return err
		}
		if called := call.Config.Service; called != nil {
			service, err := mapAt(config, "service")
			if err != nil {
				return err
			}
			if service["namespace"] != called.Namespace {
				service["namespace"] = called.Namespace
				in.changef("%s: set the namespace of the Service %s to %s", ref, called.Name, called.Namespace)
			}
		}
		if _, ok := config["caBundle"]; !ok || !removeBundle {
			return nil
		}
		delete(config, "caBundle")
		if !holdsCertificate(call.Config.CABundle) {
			in.changef("%s: removed a placeholder caBundle", ref)
			return nil
		}
		in.changef("%s: removed a fixed caBundle", ref)
		if !in.RemoveBundles {
			in.failf("%s has a fixed caBundle. Applying it without one over a running installation fails calls until a new pod is ready; "+
				"see docs/porting.md, and pass --remove-ca-bundles to go on", ref)
		}
		return nil
	})
}
