// Package model is what every command works on: a Service, the targets that call
// it, and the workload, container and ServiceAccount behind it. Manifests and a
// live cluster are two ways to fill it. The package does no I/O.
package model

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

// The types of object that the library itself has no use for.
var (
	Pods                = resource.Type{Plural: "pods", Kind: "Pod"}
	Namespaces          = resource.Type{Plural: "namespaces", Kind: "Namespace"}
	EndpointSlices      = resource.Type{Group: discoveryv1.GroupName, Plural: "endpointslices", Kind: "EndpointSlice"}
	Deployments         = resource.Type{Group: appsv1.GroupName, Plural: "deployments", Kind: "Deployment"}
	StatefulSets        = resource.Type{Group: appsv1.GroupName, Plural: "statefulsets", Kind: "StatefulSet"}
	DaemonSets          = resource.Type{Group: appsv1.GroupName, Plural: "daemonsets", Kind: "DaemonSet"}
	Roles               = resource.Type{Group: rbacv1.GroupName, Plural: "roles", Kind: "Role"}
	RoleBindings        = resource.Type{Group: rbacv1.GroupName, Plural: "rolebindings", Kind: "RoleBinding"}
	ClusterRoleBindings = resource.Type{Group: rbacv1.GroupName, Plural: "clusterrolebindings", Kind: "ClusterRoleBinding"}
)

// The types that a model is made from, by their role in it.
var (
	TargetTypes   = []resource.Type{target.Validating, target.Mutating, target.CRD, target.APIService}
	WorkloadTypes = []resource.Type{Deployments, StatefulSets, DaemonSets}
	RBACTypes     = []resource.Type{Roles, RoleBindings, resource.ClusterRoles, ClusterRoleBindings}
)

// IsClusterScoped reports whether kind is one of the model's types that has no namespace.
func IsClusterScoped(kind resource.Type) bool {
	return kind == resource.ClusterRoles || kind == ClusterRoleBindings || kind == Namespaces || slices.Contains(TargetTypes, kind)
}

// Objects are the objects that bear on webhooks. The zero value holds none.
type Objects struct {
	// Live says that the objects are a cluster's, so that one which is not among them does not exist.
	Live bool

	Targets   []*target.Object
	Services  []*corev1.Service
	Workloads []*Workload
	// Pods and Slices are known only in a live cluster.
	Slices []*discoveryv1.EndpointSlice
	Pods   []*corev1.Pod
	// NamespaceLabels has the labels of each namespace that is known.
	NamespaceLabels map[string]labels.Set
	// Unavailable holds the API server's reason for each APIService that it cannot use.
	Unavailable map[resource.Ref]string
	// Unread holds the reason for each list that could not be made. A key has no name.
	Unread map[resource.Ref]error

	targets  map[resource.Ref]*target.Object
	roles    map[resource.Ref]*rbacv1.ClusterRole
	bindings []*rbacv1.RoleBinding
}

// Workload is a Deployment, StatefulSet or DaemonSet.
type Workload struct {
	Ref  resource.Ref
	Meta metav1.ObjectMeta
	Pod  corev1.PodTemplateSpec
	// Replicas may be nil. Strategy is zero unless the workload is a Deployment.
	Replicas *int32
	Strategy appsv1.DeploymentStrategy
}

// Runs reports whether pod has the labels of w's pods.
func (w *Workload) Runs(pod *corev1.Pod) bool {
	return labels.SelectorFromSet(w.Pod.Labels).Matches(labels.Set(pod.Labels))
}

// ServiceAccount is the name of the account that the pods run as.
func (w *Workload) ServiceAccount() string {
	return cmp.Or(w.Pod.Spec.ServiceAccountName, w.Pod.Spec.DeprecatedServiceAccount, "default")
}

// TypeOf returns the type that a manifest declares, if a model is made from that type.
func TypeOf(meta metav1.TypeMeta) (resource.Type, bool) {
	for _, t := range slices.Concat(TargetTypes, WorkloadTypes, RBACTypes, []resource.Type{resource.Services, Namespaces}) {
		if meta.Kind == t.Kind && meta.APIVersion == t.APIVersion() {
			return t, true
		}
	}
	return resource.Type{}, false
}

// Add takes in an object's JSON. namespace is for a namespaced object that names none.
func (o *Objects) Add(kind resource.Type, raw []byte, namespace string) error {
	if err := o.add(kind, raw, namespace); err != nil {
		return fmt.Errorf("not a valid %s: %w", kind.Kind, err)
	}
	return nil
}

func (o *Objects) add(kind resource.Type, raw []byte, namespace string) error {
	switch kind {
	case resource.Services:
		service := &corev1.Service{}
		if err := json.Unmarshal(raw, service); err != nil {
			return err
		}
		service.Namespace = namespaceOf(kind, service, namespace)
		o.Services = append(o.Services, service)
	case Pods:
		pod := &corev1.Pod{}
		if err := json.Unmarshal(raw, pod); err != nil {
			return err
		}
		pod.Namespace = namespaceOf(kind, pod, namespace)
		o.Pods = append(o.Pods, pod)
	case Namespaces:
		var object metav1.PartialObjectMetadata
		if err := json.Unmarshal(raw, &object); err != nil {
			return err
		}
		if o.NamespaceLabels == nil {
			o.NamespaceLabels = map[string]labels.Set{}
		}
		o.NamespaceLabels[object.Name] = labels.Merge(object.Labels, nil)
	case EndpointSlices:
		slice := &discoveryv1.EndpointSlice{}
		o.Slices = append(o.Slices, slice)
		return json.Unmarshal(raw, slice)
	case Deployments, StatefulSets, DaemonSets:
		var workload struct {
			Meta metav1.ObjectMeta `json:"metadata"`
			Spec struct {
				Template corev1.PodTemplateSpec    `json:"template"`
				Replicas *int32                    `json:"replicas"`
				Strategy appsv1.DeploymentStrategy `json:"strategy"`
			} `json:"spec"`
		}
		if err := json.Unmarshal(raw, &workload); err != nil {
			return err
		}
		ref := kind.Named(namespaceOf(kind, &workload.Meta, namespace), workload.Meta.Name)
		o.Workloads = append(o.Workloads, &Workload{Ref: ref, Meta: workload.Meta, Pod: workload.Spec.Template, Replicas: workload.Spec.Replicas, Strategy: workload.Spec.Strategy})
	case Roles, resource.ClusterRoles:
		role := &rbacv1.ClusterRole{} // a Role has the same fields, less one
		if err := json.Unmarshal(raw, role); err != nil {
			return err
		}
		if o.roles == nil {
			o.roles = map[resource.Ref]*rbacv1.ClusterRole{}
		}
		o.roles[kind.Named(namespaceOf(kind, role, namespace), role.Name)] = role
	case RoleBindings, ClusterRoleBindings:
		binding := &rbacv1.RoleBinding{} // a ClusterRoleBinding has the same fields
		if err := json.Unmarshal(raw, binding); err != nil {
			return err
		}
		binding.Namespace = namespaceOf(kind, binding, namespace)
		o.bindings = append(o.bindings, binding)
	default:
		return o.addTarget(kind, raw, namespace)
	}
	return nil
}

// namespaceOf returns the namespace that the API server would put object in.
func namespaceOf(kind resource.Type, object metav1.Object, defaultNamespace string) string {
	if IsClusterScoped(kind) {
		return ""
	}
	return cmp.Or(object.GetNamespace(), defaultNamespace)
}

func (o *Objects) addTarget(kind resource.Type, raw []byte, namespace string) error {
	object, err := target.Parse(kind, raw)
	if err != nil {
		return err
	}
	for _, call := range object.ClientConfigs {
		if service := call.Config.Service; service != nil {
			service.Namespace = cmp.Or(service.Namespace, namespace)
		}
	}
	if o.targets == nil {
		o.targets = map[resource.Ref]*target.Object{}
	}
	o.Targets, o.targets[object.Ref()] = append(o.Targets, object), object
	if kind == target.APIService {
		return o.noteAvailability(object.Ref(), raw)
	}
	return nil
}

// noteAvailability records why the APIService in raw is not available, if its status says so.
func (o *Objects) noteAvailability(ref resource.Ref, raw []byte) error {
	var stored struct {
		Status struct {
			Conditions []metav1.Condition `json:"conditions"`
		} `json:"status"`
	}
	if err := json.Unmarshal(raw, &stored); err != nil {
		return err
	}
	if condition := apimeta.FindStatusCondition(stored.Status.Conditions, "Available"); condition != nil && condition.Status == metav1.ConditionFalse {
		if o.Unavailable == nil {
			o.Unavailable = map[resource.Ref]string{}
		}
		o.Unavailable[ref] = cmp.Or(condition.Message, condition.Reason)
	}
	return nil
}

// WhyUnread says why the objects of one of the types, in namespace or cluster-wide, are not known. It is nil if they are.
func (o *Objects) WhyUnread(namespace string, types ...resource.Type) error {
	for _, t := range types {
		if err := cmp.Or(o.Unread[t.Named(namespace, "")], o.Unread[t.Named("", "")]); err != nil {
			return err
		}
	}
	return nil
}

// Target returns the target that ref refers to, or nil.
func (o *Objects) Target(ref resource.Ref) *target.Object { return o.targets[ref] }
