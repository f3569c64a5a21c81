package controller

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/status"
	"github.com/hookcert/hookcert/internal/target"
)

// With a wrong or missing name in its options, a replica does not manage some of the clientConfigs
// that reach it, and those calls fail. The checks in this file detect the symptoms of that.

// maxReportedReferences is the number of references to other servers that a message lists.
const maxReportedReferences = 5

func (s *targetSet) updateMisaddressed(ref resource.Ref, object *target.Target) {
	delete(s.misaddressed, ref)
	if object != nil && !object.CallsServer() && len(object.LocalEndpoints) > 0 {
		s.misaddressed[ref] = object
	}
}

// isInjectedForServer reports whether object has an external injector, and references a name in the serving
// certificate. That injector may have chosen the Service's name, and then it manages the caBundles too.
func (s *targetSet) isInjectedForServer(object *target.Target) bool {
	serving := s.input.serving
	return object.ExternalInjector != "" && serving != nil &&
		slices.ContainsFunc(
			object.OtherHosts, func(host string) bool { return serving.Leaf().VerifyHostname(host) == nil },
		)
}

// reportUnrelated reports a named target that does not reference this server. If it references another,
// and no target references this one, the replica is misconfigured and must not replace one that works.
func (s *targetSet) reportUnrelated(t *targetState, reason string, result *reconcile.Result) {
	live := t.object.Object()
	isDeclared := t.registrar != nil
	// A declared CRD references this server once it is registered.
	// Until then the source or the registrar reports the cause.
	if isDeclared && live.Ref.Type == target.CRD && live.ExternalInjector == "" {
		return
	}
	problem := reconcile.Problem{
		Reason:  reconcile.NotCalled,
		Object:  live.Ref.String(),
		Message: reason + "; " + s.adviseOnNames(),
	}
	result.AddProblem(problem)
	if !isDeclared && len(live.OtherHosts) > 0 && !s.isInjectedForServer(live) && !s.input.isReferenced {
		result.AddBlocker(reconcile.Misconfigured, problem)
	}
}

// checkServiceReferenced reports that no target references this server. If an object in s.misaddressed calls one of
// this server's paths, the Service's name is probably misspelled, and the replica must not replace one that works.
func (s *targetSet) checkServiceReferenced(statuses []status.Target, result *reconcile.Result) {
	canBeReferenced := slices.ContainsFunc(s.kinds, func(kind *kindState) bool {
		return kind.resourceType != resource.ConfigMaps
	})
	// A named target reports its own problem.
	hasStatus := slices.ContainsFunc(statuses, func(t status.Target) bool { return t.Kind != resource.ConfigMaps.Kind })
	if s.input.access == accessOptional || !canBeReferenced || hasStatus {
		return
	}
	var references []string
	isMisconfigured := false
	for ref, object := range s.misaddressed {
		if s.isInjectedForServer(object) {
			return
		}
		for _, endpoint := range object.LocalEndpoints {
			references = append(references, fmt.Sprintf("%s calls %s", ref, endpoint.Host))
			isMisconfigured = isMisconfigured || s.state.MayServe(endpoint.Path)
		}
	}
	slices.Sort(references)
	references = slices.Compact(references)
	found := strings.Join(references[:min(len(references), maxReportedReferences)], ", and ")
	problem := reconcile.Problem{
		Reason: reconcile.NotCalled,
		Object: s.cfg.Service.String(),
		Message: fmt.Sprintf("no target calls it; %s; %s",
			cmp.Or(found, "nothing calls any other Service in its namespace either"), s.adviseOnNames()),
		Debounce: reconcile.DebounceInstall,
	}
	result.AddProblem(problem)
	if isMisconfigured {
		result.AddBlocker(reconcile.Misconfigured, problem)
	}
}

func (s *targetSet) adviseOnNames() string {
	return fmt.Sprintf("this server is %s: correct --webhook-cert-service, --webhook-cert-namespace, "+
		"--webhook-cert-url or --webhook-cert-targets",
		strings.Join(s.server.Hosts, ", "))
}

// checkConversionTargets reports a server that has a conversion webhook while no CRD is a target.
func (s *targetSet) checkConversionTargets(result *reconcile.Result) {
	if !s.input.underOLM && s.state.ServesConversion() && s.findKind(target.CRD) == nil {
		result.AddProblem(reconcile.Problem{
			Reason: reconcile.TargetMissing,
			Object: "conversion webhook",
			Message: "is served, but no CRD is a target, so no CRD's caBundle is injected or checked; " +
				"add crd/NAME to --webhook-cert-targets for each CRD that calls it",
		})
	}
}
