package roots

import (
	"slices"
	"strconv"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/internal/target"
)

// buildServer returns the names and ports under which a target can call the pods.
func (s *state) buildServer() target.Server {
	server := target.Server{Hosts: []string{s.Host()}, Namespace: s.Ref.Namespace}
	for _, e := range s.pods {
		server.Hosts = append(server.Hosts, e.Description.Hosts...)
		server.Ports = slices.Concat(server.Ports, e.Description.Ports, []string{strconv.Itoa(int(e.TargetPort))})
	}
	return server
}

// selectTargets returns those of objects that call server: through the Service, an extra name or a URL.
func selectTargets(objects []*target.Object, server target.Server) []*model.Target {
	var targets []*model.Target
	for _, object := range objects {
		calls := slices.DeleteFunc(slices.Clone(object.ClientConfigs), func(call target.ClientConfigRef) bool { return !server.IsCalledBy(call.Config) })
		if len(calls) > 0 {
			targets = append(targets, &model.Target{Target: server.NewTarget(object), Object: object, Calls: calls})
		}
	}
	return targets
}
