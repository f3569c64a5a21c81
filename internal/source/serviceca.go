package source

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/resource"
)

const (
	serviceCARootsKey = "service-ca.crt"

	// Each of Service CA's annotations exists with both prefixes.
	betaPrefix  = "service.beta.openshift.io/"
	alphaPrefix = "service.alpha.openshift.io/"

	secretNameAnnotation = "serving-cert-secret-name"
	errorAnnotation      = "serving-cert-generation-error"
	errorCountAnnotation = "serving-cert-generation-error-num"
	originAnnotation     = "originating-service-name"
)

// getServiceCAAnnotation reads an annotation as Service CA does: the beta form takes precedence.
func getServiceCAAnnotation(meta metav1.ObjectMeta, name string) string {
	return cmp.Or(meta.Annotations[betaPrefix+name], meta.Annotations[alphaPrefix+name])
}

// serviceMetadata is the part of the Service that is read and written.
type serviceMetadata struct {
	metav1.ObjectMeta `json:"metadata"`
}

// ServiceCA is the source that requests a key pair from OpenShift's Service CA, by annotating the Service.
type ServiceCA struct {
	issued  *Secret
	roots   *kube.Resource[corev1.ConfigMap]
	service *kube.Resource[serviceMetadata]
}

// NewServiceCA returns the source that has the key pair for cfg.Service issued into cfg.SourceSecret.
func NewServiceCA(client kube.Client, cfg *config.Config) *ServiceCA {
	rootsRef := resource.ConfigMaps.Named(cfg.Service.Namespace, config.ServiceCAConfigMap)
	return &ServiceCA{
		issued:  NewSecret(client, cfg),
		roots:   kube.NewResource(client, rootsRef, kube.Decode[corev1.ConfigMap]),
		service: kube.NewResource(client, cfg.Service, kube.Decode[serviceMetadata]),
	}
}

// Reconcile implements Source.
func (s *ServiceCA) Reconcile(in Input, result *reconcile.Result) Output {
	s.service.Refresh(result)
	if s.service.HasSynced() && s.issued.secret.HasSynced() {
		s.service.Sync(s.computeDesiredService(result), result)
	}
	s.roots.Refresh(result)

	files := s.issued.readFiles()
	missingMessage := "has not been issued by Service CA yet"
	files.Roots = File{Name: serviceCARootsKey + " in " + s.roots.Ref.String()}
	if configMap := s.roots.Object(); configMap != nil {
		files.Roots.Data = []byte(configMap.Data[serviceCARootsKey])
	}
	if files.Roots.IsEmpty() {
		missingMessage = fmt.Sprintf("cannot be used without %s, which only OpenShift provides", files.Roots.Name)
		files = PEMFiles{}
	}
	output := s.issued.reconcileFiles(files, missingMessage, in, result)
	output.Pending = output.Pending || !s.roots.HasSynced()
	return output
}

// computeDesiredService annotates the Service with the Secret's name, and reports what prevents issuance.
func (s *ServiceCA) computeDesiredService(result *reconcile.Result) kube.Desired {
	addProblem := func(reason reconcile.Reason, format string, args ...any) {
		result.AddProblem(reconcile.Problem{
			Reason:  reason,
			Object:  s.service.Ref.String(),
			Message: fmt.Sprintf(format, args...),
		})
	}
	service := s.service.Object()
	if service == nil {
		addProblem(reconcile.Waiting, "does not exist, so no certificate can be requested from Service CA yet")
		return kube.Desired{Skip: true}
	}
	secret := s.issued.secret.Object()
	secretName := s.issued.secret.Ref.Name
	annotatedName := getServiceCAAnnotation(service.ObjectMeta, secretNameAnnotation)
	issueError := getServiceCAAnnotation(service.ObjectMeta, errorAnnotation)
	switch {
	case annotatedName == "" &&
		(secret == nil || getServiceCAAnnotation(secret.ObjectMeta, originAnnotation) == service.Name):
		return kube.Desired{Write: s.buildWrite(service, secretName)}
	case annotatedName == "":
		// Service CA would fail ten times, and then never retry.
		addProblem(reconcile.NotOurs,
			"is not annotated, because Service CA cannot create the Secret %q while another of that name exists; "+
				"set --webhook-cert-source-secret to a new name "+
				"or, if nothing depends on its data, delete that Secret", secretName)
		return kube.Desired{Skip: true}
	case annotatedName != secretName:
		addProblem(reconcile.NotOurs, "already requests the Secret %q from Service CA; "+
			"set --webhook-cert-source-secret to that", annotatedName)
	case issueError != "":
		addProblem(reconcile.InvalidSource, "Service CA reports: %s; "+
			"it stops after ten attempts, so fix that and then remove the annotations %s and %s",
			issueError, betaPrefix+errorCountAnnotation, alphaPrefix+errorCountAnnotation)
	}
	return kube.Desired{}
}

func (s *ServiceCA) buildWrite(service *serviceMetadata, secretName string) *kube.Write {
	const key = betaPrefix + secretNameAnnotation
	patch := kube.Patch{
		Type: types.MergePatchType,
		Body: serviceMetadata{
			ResourceVersion: service.ResourceVersion,
			Annotations:     map[string]string{key: secretName},
		},
		OnSuccess: func(result *reconcile.Result) {
			result.AddEvent(reconcile.Applied, s.service.Ref.String(),
				"requested the Secret %q from Service CA", secretName)
		},
	}
	return &kube.Write{BuildPatch: patch.Build, LastFieldManager: resource.LastFieldManager(service.ManagedFields, key)}
}
