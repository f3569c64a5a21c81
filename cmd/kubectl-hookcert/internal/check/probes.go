package check

import (
	"slices"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/internal/target"
)

// anyProbe returns a probe with the given outcome, or nil.
func (c *checker) anyProbe(outcome model.Outcome) *model.Probe {
	if i := slices.IndexFunc(c.in.Probes, func(p *model.Probe) bool { return p.Outcome == outcome }); i >= 0 {
		return c.in.Probes[i]
	}
	return nil
}

// checkProbes reports what the API server has met on its own way to the pods.
func (c *checker) checkProbes() {
	if p := c.anyProbe(model.NotProbed); p != nil {
		c.result.omit("the paths, and the way from the API server to the pods", p.Detail)
	}
	if p := c.anyProbe(model.Unreachable); p != nil && !c.result.has("NoHandshake") {
		although := ""
		if slices.ContainsFunc(c.in.Endpoints, func(e *model.Endpoint) bool { return e.Ready && e.Pair != nil }) {
			although = ", although they answer a port-forward"
		}
		fix := c.command(c.in.Ref.Namespace, "get", "networkpolicies")
		c.failAll(fix)
		c.find(Error, "Unreachable", c.in.Ref, fix, "the API server cannot reach its pods%s (%s). The usual causes are a firewall between the control plane "+
			"and the pods' port, a NetworkPolicy, a mesh's mutual TLS, and a server that listens only on localhost", although, p.Detail)
	}
	for _, t := range c.in.Targets {
		for _, call := range t.Calls {
			notFound := func(p *model.Probe) bool {
				return p.Outcome == model.NotFound && p.Port == model.PortOf(call) && p.Path == model.PathOf(call)
			}
			if t.Ref.Type != target.APIService && slices.ContainsFunc(c.in.Probes, notFound) {
				c.failing[t] = c.edit(t.Ref)
				c.find(Error, "WrongPath", t.Ref, c.edit(t.Ref), "calls the path %s, at which the server has nothing", model.PathOf(call))
			}
		}
	}
}

// checkAvailability reports an APIService that the API server cannot use. That is only a symptom, so it adds nothing to an error that has been found.
func (c *checker) checkAvailability() {
	for _, t := range c.in.Targets {
		if why := c.Objects.Unavailable[t.Ref]; why != "" && !c.hasError() {
			c.find(Error, "Unavailable", t.Ref, c.kubectl(t.Ref, "describe"), "is not available, although no other fault was found; the API server says: %s", why)
		}
	}
}

// checkSkipped reports the webhooks whose failure nobody else would notice.
func (c *checker) checkSkipped() {
	for _, t := range c.in.Targets {
		if fix, fails := c.failing[t]; fails && slices.ContainsFunc(t.Calls, target.ClientConfigRef.FailsOpen) {
			c.find(Error, "Skipped", t.Ref, fix, "has failurePolicy Ignore and its calls fail, so requests are admitted without the webhook")
		}
	}
}
