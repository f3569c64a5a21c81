package inject

import (
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

// setTargets names every target that calls the server. A bare kind that is already there
// stays, and so does a name that is not in the input, because another chart may install that target.
func (in *injector) setTargets(s *server) {
	self := target.Server{Hosts: s.hosts(), Ports: s.urlPorts(), Namespace: s.namespace()}
	for _, object := range in.input.Targets {
		if !slices.ContainsFunc(object.ClientConfigs, func(call target.ClientConfigRef) bool { return self.IsCalledBy(call.Config) }) {
			continue
		}
		t := self.NewTarget(object)
		if len(t.VerifiedEntries()) == 0 {
			continue
		}
		// A comma in a name would add an item to the list. The core group's APIService ends in a dot.
		if len(validation.IsDNS1123Subdomain(strings.TrimSuffix(t.Ref.Name, "."))) > 0 {
			in.failf("%s has a name that Kubernetes refuses; use lower-case letters, digits, '-' and '.'", t.Ref)
			continue
		}
		s.targets = append(s.targets, t)
	}
	given := s.config.Certs.Targets
	if s.hasNoTargets() && !s.config.Signs() {
		return
	}
	var items []string
	var listed []resource.Ref
	for _, item := range given {
		ref, ok := target.ParseName(item)
		exists := slices.ContainsFunc(s.targets, func(t *target.Target) bool { return t.Ref == ref })
		if ok && (exists || in.input.Target(ref) == nil || in.chosen(targetsFlag)) {
			items, listed = append(items, item), append(listed, ref)
		}
	}
	for _, t := range s.targets {
		if slices.ContainsFunc(listed, func(ref resource.Ref) bool { return ref.Covers(t.Ref) }) {
			continue
		}
		items = append(items, target.Name(t.Ref))
		if in.Flags[targetsFlag] != "" {
			in.failf("--%s leaves out %s, which calls %s and would not trust it; add %s, or leave the flag out", targetsFlag, t.Ref, s, target.Name(t.Ref))
		}
	}
	if crds := in.absentCRDs(s); len(given) == 0 && len(crds) > 0 {
		in.failf("%s has webhooks for %s, which the input does not define; a CRD in another chart or in Helm's crds/ may call it for conversion. "+
			"Pass --%s=%s, and add crd/NAME for each CRD that does", s, strings.Join(crds, ", "), targetsFlag, strings.Join(items, ","))
	}
	// The user's list stays as it is, for the library to judge.
	if !slices.Equal(items, given) && in.Flags[targetsFlag] == "" {
		slices.Sort(items)
		in.set(s, targetsFlag, strings.Join(items, ","))
	}
}

// absentCRDs returns the names of the custom resources that s's webhooks cover, and whose CRDs are not in the input.
func (in *injector) absentCRDs(s *server) (names []string) {
	for _, service := range s.services {
		for _, t := range service.Targets {
			for _, call := range t.Calls {
				for _, rule := range call.Webhook.Rules {
					for _, group := range rule.APIGroups {
						builtIn := !strings.Contains(group, ".") || scheme.Scheme.IsGroupRegistered(group) || group == target.CRD.Group
						for _, plural := range rule.Resources {
							plural, _, _ = strings.Cut(plural, "/")
							if name := plural + "." + group; !builtIn && plural != "*" && in.input.Target(target.CRD.Named("", name)) == nil {
								names = appendNew(names, name)
							}
						}
					}
				}
			}
		}
	}
	return names
}

// urlPorts returns the ports at which a URL reaches the server.
func (s *server) urlPorts() (ports []string) {
	for _, port := range s.ports {
		ports = append(ports, strconv.Itoa(int(port)))
	}
	if url := s.config.Certs.URL; url != "" {
		ports = append(ports, target.Port(url))
	}
	return ports
}

func (s *server) hasNoTargets() bool { return slices.Equal(s.config.Certs.Targets, []string{"none"}) }
