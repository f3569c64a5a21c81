package inject

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

// server is a container that targets call, through one Service or several.
type server struct {
	workload  *model.Workload
	container string
	services  []*model.Installation
	// ports are those of the container that are called.
	ports []int32

	// pod and config follow the edits to the workload.
	pod    *corev1.PodSpec
	config *model.Config
	// wasEnabled says that the input already turns hookcert on.
	wasEnabled bool

	// The remaining fields are set by configure.

	// targets have an entry for each call to one of the certificate's names.
	targets []*target.Target
	// oldSecrets are those that held the certificate in the input, or its CA.
	oldSecrets []resource.Ref
	// metricsSecrets are those that held the metrics server's certificate, if that has been replaced.
	metricsSecrets []resource.Ref
	// keepsBundles says that hookcert may have no root to publish, so what fills the bundles must stay.
	keepsBundles bool
	rules        bootstrap.Rules
}

func (s *server) String() string {
	return fmt.Sprintf("%s, container %s", s.workload.Ref, s.config.Container.Name)
}

func (s *server) namespace() string { return s.workload.Ref.Namespace }

// findServers follows each Service that a target calls to a container.
func (in *injector) findServers() (servers []*server) {
	for _, service := range in.installations() {
		verified := len(service.Targets) == 0
		for _, t := range service.Targets {
			verified = verified || !t.SkipVerify
			if t.SkipVerify {
				in.notef("%s has insecureSkipTLSVerify, so it takes no caBundle and is left as it is", t.Ref)
			}
		}
		if !verified {
			continue
		}
		found, err := follow(service)
		if err != nil {
			if in.isChosen(service) {
				in.fail(err)
			}
			continue
		}
		i := slices.IndexFunc(servers, func(s *server) bool { return s.workload == found.workload && s.container == found.container })
		if i < 0 {
			servers = append(servers, found)
			continue
		}
		servers[i].services = append(servers[i].services, service)
		servers[i].ports = appendNew(servers[i].ports, found.ports...)
	}
	servers = slices.DeleteFunc(servers, func(s *server) bool { return !slices.ContainsFunc(s.services, in.isChosen) })
	var called []*model.Installation
	for _, s := range servers {
		called = append(called, s.services[0])
	}
	// A server that already uses hookcert was built with it.
	in.checkServiceChoice(called, !slices.ContainsFunc(servers, func(s *server) bool { return !s.wasEnabled }))
	if len(servers) == 0 && len(in.errs) == 0 {
		in.failf("%s has no webhook, conversion webhook or APIService that calls a Service and verifies its certificate; pass all of the operator's rendered manifests or, "+
			"if it creates its webhook configurations itself, --service and --%s", in.file.Name, targetsFlag)
	}
	return servers
}

// installations returns the Services that targets call. It adds one that the user has named together
// with its targets, which are then not in the input because the operator creates them.
func (in *injector) installations() []*model.Installation {
	all := in.input.Installations()
	if in.Flags[targetsFlag] == "" {
		return all
	}
	for _, service := range in.input.Services {
		ref := resource.Services.Named(service.Namespace, service.Name)
		named := slices.ContainsFunc(append([]string{in.Flags[serviceFlag]}, in.Services...), func(name string) bool { return names(name, ref) })
		if named && !slices.ContainsFunc(all, func(called *model.Installation) bool { return called.Ref == ref }) {
			all = append(all, in.input.Installation(ref))
		}
	}
	return all
}

// isChosen reports whether --service names a Service, by its name or as namespace/name. With no such flag, all are chosen.
func (in *injector) isChosen(service *model.Installation) bool {
	return len(in.Services) == 0 || slices.ContainsFunc(in.Services, func(name string) bool { return names(name, service.Ref) })
}

func names(name string, service resource.Ref) bool {
	return name == service.Name || name == service.Namespace+"/"+service.Name
}

// checkServiceChoice refuses a name that nothing calls, and a choice among servers that the user has not made. An umbrella chart has other people's operators too.
func (in *injector) checkServiceChoice(servers []*model.Installation, allUseHookcert bool) {
	called := in.installations()
	for _, name := range in.Services {
		if !slices.ContainsFunc(called, func(service *model.Installation) bool { return names(name, service.Ref) }) {
			in.failf("--service=%s is not a Service that a target in the input calls; if the operator creates its webhook configurations, name them in --%s", name, targetsFlag)
		}
	}
	if len(in.Services) == 0 && len(servers) > 1 && !allUseHookcert {
		var choices []string
		for _, service := range servers {
			choices = append(choices, "--service="+service.Ref.Namespace+"/"+service.Ref.Name)
		}
		in.failf("%s has several webhook servers; name each one that is built with hookcert: %s", in.file.Name, strings.Join(choices, " or "))
	}
}

// follow returns the container that a Service leads to.
func follow(service *model.Installation) (*server, error) {
	switch {
	case service.Service == nil:
		return nil, fmt.Errorf("%s calls %s, which is not in the input; correct the name or the namespace, or add the Service", service.Targets[0].Ref, service.Ref)
	case len(validation.IsDNS1123Label(service.Ref.Name))+len(validation.IsDNS1123Label(service.Ref.Namespace)) > 0:
		return nil, fmt.Errorf("%s has a name or a namespace that Kubernetes refuses; use lower-case letters, digits and '-'", service.Ref)
	case !service.HasSelector():
		return nil, fmt.Errorf("%s has no selector, so the pods behind it are not known; give it one, or set that server up by hand", service.Ref)
	case len(service.Workloads) == 0:
		return nil, fmt.Errorf("%s selects no Deployment, StatefulSet or DaemonSet in the input; correct its selector, or add the workload", service.Ref)
	}
	// Kubernetes sends nothing to a pod that lacks a port that the Service asks for by name.
	workloads := slices.DeleteFunc(slices.Clone(service.Workloads), func(w *model.Workload) bool {
		return !slices.ContainsFunc(service.Ports(), func(port int32) bool {
			_, err := service.Listener(port, &w.Pod.Spec)
			return err == nil
		})
	})
	if len(workloads) > 1 {
		var selected []string
		for _, w := range workloads {
			selected = append(selected, w.Ref.String())
		}
		return nil, fmt.Errorf("%s selects several workloads: %s; narrow its selector to the one that serves the webhooks", service.Ref, strings.Join(selected, ", "))
	}
	if len(workloads) == 0 {
		workloads = service.Workloads // the loop below names the port that is wrong
	}
	s := &server{workload: workloads[0], services: []*model.Installation{service}}
	s.pod = &s.workload.Pod.Spec
	for i, port := range service.Ports() {
		listener, err := service.Listener(port, s.pod)
		switch {
		case err != nil:
			return nil, fmt.Errorf("following %s to %s: %w; correct the port", service.Ref, s.workload.Ref, err)
		case listener.Container == "":
			return nil, fmt.Errorf("%s leads to port %d, which no container of %s declares; add it to the ports of the container that listens there", service.Ref, listener.Port, s.workload.Ref)
		case i > 0 && listener.Container != s.container:
			return nil, fmt.Errorf("the ports of %s lead to different containers of %s; give each container a Service of its own", service.Ref, s.workload.Ref)
		}
		s.container, s.ports = listener.Container, appendNew(s.ports, listener.Port)
	}
	s.config = model.ReadConfig(&s.workload.Pod, model.Container(s.pod, s.container), s.namespace())
	s.wasEnabled = s.config.Enabled()
	return s, nil
}
