package inject

import (
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/manifest"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/internal/resource"
)

// grant gives each workload's ServiceAccount the rules that its servers need.
func (in *injector) grant(servers []*server) {
	for _, w := range in.input.Workloads {
		var needed bootstrap.Rules
		for _, s := range servers {
			if s.workload == w {
				needed.Cluster = appendRules(needed.Cluster, s.rules.Cluster)
				needed.Namespaced = appendRules(needed.Namespaced, s.rules.Namespaced)
			}
		}
		if len(needed.Cluster)+len(needed.Namespaced) == 0 {
			continue
		}
		namespace, refs := w.Ref.Namespace, rbacObjectsOf(w)
		// A role whose rules are not known counts as granting nothing.
		missing, _ := in.input.MissingRules(w, namespace, needed)
		// The roles that an earlier run has added follow the settings, even if they grant enough.
		addedEarlier := slices.ContainsFunc(refs, in.has)
		if len(missing.Cluster)+len(missing.Namespaced) == 0 && !addedEarlier {
			continue
		}
		objects := needed.Objects("", namespace, w.ServiceAccount())
		for _, object := range objects {
			switch binding := object.(type) {
			case *rbacv1.ClusterRoleBinding:
				binding.RoleRef.Name = refs[0].Name
			case *rbacv1.RoleBinding:
				binding.RoleRef.Name = refs[2].Name
			}
		}
		for _, ref := range refs {
			if i := slices.IndexFunc(objects, func(o client.Object) bool { return o.GetObjectKind().GroupVersionKind().Kind == ref.Kind }); i >= 0 {
				in.putRBAC(w, ref, objects[i])
			} else {
				in.remove(ref)
			}
		}
		if w.ServiceAccount() == "default" && !in.DefaultAccount && !addedEarlier {
			in.failf("%s runs as the ServiceAccount default, so every pod in %s that names no other could read its CA's key and patch its webhooks; "+
				"give it an account of its own, or pass --allow-default-account", w.Ref, namespace)
		}
	}
}

func appendRules(rules, more []rbacv1.PolicyRule) []rbacv1.PolicyRule {
	for _, rule := range more {
		if !slices.ContainsFunc(rules, func(r rbacv1.PolicyRule) bool { return reflect.DeepEqual(r, rule) }) {
			rules = append(rules, rule)
		}
	}
	return rules
}

// rbacObjectsOf returns w's ClusterRole and its binding, and then its Role and that one's binding. Each
// has a name of its own, because some tools keep an object in a file of its name. A namespace's
// name has no dot, so no two workloads in a cluster get the same names.
func rbacObjectsOf(w *model.Workload) []resource.Ref {
	name, namespace := rbacName(w), w.Ref.Namespace
	return []resource.Ref{
		resource.ClusterRoles.Named("", name+"."+namespace), model.ClusterRoleBindings.Named("", name+"-binding."+namespace),
		model.Roles.Named(namespace, name), model.RoleBindings.Named(namespace, name+"-binding"),
	}
}

// rbacName starts the name of each object that is added for w.
func rbacName(w *model.Workload) string {
	if w.Ref.Type != model.Deployments {
		return w.Ref.Name + "-hookcert-" + strings.ToLower(w.Ref.Kind)
	}
	return w.Ref.Name + "-hookcert"
}

// appliedWith matches the annotations by which Argo CD, Helm and kapp decide when to apply an object.
var appliedWith = regexp.MustCompile(`^(argocd\.argoproj\.io/(sync-wave|hook)|helm\.sh/hook|kapp\.k14s\.io/change-)`)

// copyMetadata gives added what makes a tool apply w, and apply it when it does: its labels, and those annotations.
func copyMetadata(added *unstructured.Unstructured, w *model.Workload) {
	labels, annotations := maps.Clone(w.Meta.Labels), maps.Clone(w.Meta.Annotations)
	maps.DeleteFunc(labels, func(key, _ string) bool { return strings.Contains(key, "aggregate-to") }) // On a role, that would give its rules to others.
	maps.DeleteFunc(annotations, func(key, _ string) bool { return !appliedWith.MatchString(key) })
	if len(labels) > 0 {
		added.SetLabels(labels)
	}
	if len(annotations) > 0 {
		added.SetAnnotations(annotations)
	}
}

// putRBAC makes the object ref grant what wanted does.
func (in *injector) putRBAC(w *model.Workload, ref resource.Ref, wanted client.Object) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(wanted)
	if err != nil {
		in.fail(err)
		return
	}
	in.put(w, ref, content)
}

// put gives the object ref that content, but for its metadata. A new object goes just before w, so that it is applied before the pods start.
func (in *injector) put(w *model.Workload, ref resource.Ref, content map[string]any) {
	maps.DeleteFunc(content, func(key string, _ any) bool { return key == "apiVersion" || key == "kind" || key == "metadata" })
	if in.has(ref) {
		in.update(ref, content)
		return
	}
	added := &unstructured.Unstructured{Object: content}
	added.SetAPIVersion(ref.APIVersion())
	added.SetKind(ref.Kind)
	added.SetNamespace(ref.Namespace)
	added.SetName(ref.Name)
	copyMetadata(added, w)
	object, err := manifest.NewObject(added)
	if err != nil {
		in.fail(err)
		return
	}
	in.file.InsertBefore(in.objects[w.Ref][0], object)
	in.objects[ref] = []*manifest.Object{object}
	in.changef("%s: added", ref)
}

// update sets the fields in content, and keeps the object's others, such as its labels.
func (in *injector) update(ref resource.Ref, content map[string]any) {
	in.edit(ref, func(object *unstructured.Unstructured) error {
		for key, value := range content {
			if !reflect.DeepEqual(object.Object[key], value) {
				object.Object[key] = value
				in.changef("%s: updated", ref)
			}
		}
		return nil
	})
}
