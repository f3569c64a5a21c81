package inject

import (
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/manifest"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/policy"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

// confine gives each workload the admission policy that limits its account to its own bundles.
func (in *injector) confine(servers []*server) {
	for _, w := range in.input.Workloads {
		var hosts []string
		var objects []resource.Ref
		for _, s := range servers {
			// Servers that share an account may each write the other's bundles.
			if s.namespace() == w.Ref.Namespace && s.workload.ServiceAccount() == w.ServiceAccount() {
				hosts = appendNew(hosts, s.hosts()...)
			}
			if s.workload == w {
				objects = append(objects, in.confinable(s)...)
			}
		}
		name := rbacName(w) + "-policy"
		refs := []resource.Ref{policy.Policies.Named("", name+"."+w.Ref.Namespace), policy.Bindings.Named("", name+"-binding."+w.Ref.Namespace)}
		if in.NoPolicy || len(objects) == 0 {
			in.remove(refs[0])
			in.remove(refs[1])
			continue
		}
		text := policy.Manifest{
			Policy: policy.Literal(refs[0].Name), Binding: policy.Literal(refs[1].Name), Hosts: policy.Literal(hosts), Rules: policy.Rules(objects),
			Users: policy.Literal([]string{"system:serviceaccount:" + w.Ref.Namespace + ":" + w.ServiceAccount()}),
		}.YAML()
		file, err := manifest.Open("-", strings.NewReader(text))
		if err != nil {
			in.fail(err)
			return
		}
		for i, object := range file.Objects() {
			var content map[string]any
			if err := object.Decode(&content); err != nil {
				in.fail(err)
				return
			}
			in.put(w, refs[i], content)
		}
	}
}

// confinable returns the objects that s writes, less those that the operator may also write for a purpose of its own.
func (in *injector) confinable(s *server) (objects []resource.Ref) {
	var targets []resource.Ref
	for _, t := range s.targets {
		targets = append(targets, t.Ref)
	}
	for _, item := range s.config.Certs.Targets {
		if ref, ok := target.ParseName(item); ok && ref.Name != "" && ref.Type != resource.ConfigMaps {
			targets = appendNew(targets, ref)
		}
	}
	for _, ref := range targets {
		missing, _ := in.input.MissingRules(s.workload, s.namespace(), bootstrap.Rules{Cluster: []rbacv1.PolicyRule{ref.Rule("create")}})
		if len(missing.Cluster) > 0 && !s.hasNoTargets() {
			objects = append(objects, ref)
		} else if !in.NoPolicy && len(missing.Cluster) == 0 {
			in.notef("%s may create %s, so the operator is taken to manage that object itself, and the admission policy does not cover it", s, ref)
		}
	}
	if s.mayWriteOwnSecret() {
		objects = append(objects, s.ownSecret())
	}
	return objects
}
