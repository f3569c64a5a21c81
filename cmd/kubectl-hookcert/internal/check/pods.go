package check

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/tlspolicy"
)

func (c *checker) hasReadyEndpoint(port int32) bool {
	return slices.ContainsFunc(c.in.Endpoints, func(e *model.Endpoint) bool { return e.Ready && e.Port == port })
}

// checkEndpoints checks that the Service has an endpoint for each called port, and what each pod serves and reports.
func (c *checker) checkEndpoints() {
	in := c.in
	if err := c.Objects.WhyUnread(in.Ref.Namespace, model.EndpointSlices); err != nil {
		c.result.omit("the pods and their certificates", err.Error())
		return
	}
	for _, e := range in.Endpoints {
		c.checkEndpoint(e)
	}
	for _, port := range in.Ports() {
		if !c.hasReadyEndpoint(port) && !c.result.has("WrongPort") {
			c.reportNoEndpoint()
		}
	}
}

func (c *checker) reportNoEndpoint() {
	in := c.in
	cause, fix := fmt.Sprintf("its selector %s matches no pod", labels.Set(in.Service.Spec.Selector)), c.edit(in.Ref)
	switch {
	case !in.HasSelector():
		cause = "it has no selector, and no EndpointSlice lists one"
	case len(in.Pods) == 1:
		cause, fix = "its only pod is not ready", cmp.Or(c.setupFix, c.logs(in.Pods[0].Name))
	case len(in.Pods) > 1:
		cause, fix = fmt.Sprintf("none of its %d pods is ready", len(in.Pods)), cmp.Or(c.setupFix, c.logs(in.Pods[0].Name))
	case c.Objects.WhyUnread(in.Ref.Namespace, model.Pods) != nil:
		cause = "no pod that it selects is ready"
	case len(in.Workloads) == 1 && in.Workloads[0].Ref.Type != model.DaemonSets:
		cause, fix = fmt.Sprintf("%s has no pod", in.Workloads[0].Ref), c.kubectl(in.Workloads[0].Ref, "scale", "--replicas=1")
	}
	c.failAll(fix)
	c.find(Error, "NoEndpoint", in.Ref, fix, "has no ready endpoint: %s", cause)
}

func (c *checker) checkEndpoint(e *model.Endpoint) {
	ref, line := model.Pods.Named(c.in.Ref.Namespace, e.Name), Pod{Name: e.Name, Ready: e.Ready}
	if e.Description != nil {
		line.TLS, line.Callers = e.Description.Server.TLS, e.Description.Server.Callers
	}
	switch {
	case e.Pair != nil:
		line.Issuer, line.NotAfter = cmp.Or(e.Pair.Leaf().Issuer.CommonName, e.Pair.Leaf().Issuer.String()), e.Pair.NotAfter()
	case e.Reached && e.Ready && !c.listensOnlyOnItsAddress():
		c.failAll(c.edit(c.in.Ref))
		c.find(Error, "NoHandshake", ref, c.edit(c.in.Ref), "is ready, but gives %v; check the Service's targetPort, and that the readiness probe covers the webhook server", e.Err)
	default:
		c.result.omit("the certificate of "+ref.String(), e.Err.Error())
	}
	switch {
	case c.isAnotherOperators(e):
		c.find(errorIf(e.Ready), "ForeignPod", ref, c.edit(c.in.Ref),
			"is selected by the Service, but serves the Service %s; narrow the selector or, if the pod is meant to serve both, add %s to its --webhook-cert-extra-names",
			e.Description.Service, c.in.Host())
	case e.Pair != nil:
		c.checkExpiry(ref, e.Pair, e.Ready)
		fallthrough
	default:
		c.checkProblems(ref, e)
	}
	if !slices.ContainsFunc(c.result.Pods, func(p Pod) bool { return p.Name == e.Name }) {
		c.result.Pods = append(c.result.Pods, line)
	}
}

// listensOnlyOnItsAddress reports whether the API server gets an answer from pods that no port-forward gets one from.
func (c *checker) listensOnlyOnItsAddress() bool {
	return c.anyProbe(model.Answered) != nil && !slices.ContainsFunc(c.in.Endpoints, func(e *model.Endpoint) bool { return e.Pair != nil })
}

// isAnotherOperators reports whether e is set up for another Service that exists. If that does not exist, the name is only misspelt.
func (c *checker) isAnotherOperators(e *model.Endpoint) bool {
	if !c.in.ServesAnotherService(e) {
		return false
	}
	for _, service := range c.Objects.Services {
		if service.Namespace == e.Description.Namespace && service.Name == e.Description.Service {
			return true
		}
	}
	return false
}

// checkProblems shows what a pod with hookcert reports about itself.
func (c *checker) checkProblems(pod resource.Ref, e *model.Endpoint) {
	if e.Description == nil || e.Terminating {
		return
	}
	if !e.Ready {
		cause := "its certificate is in order, so its log gives the cause"
		if unready := e.Description.Unready; unready != nil {
			cause = fmt.Sprintf("%s: %s: %s", unready.Reason, unready.Object, unready.Message)
		}
		c.find(Warning, "NotReady", pod, cmp.Or(c.setupFix, c.logs(e.Name)), "is running but not ready: %s", cause)
	}
	for _, p := range e.Description.Problems {
		// The check knows the real labels, and so judges a webhook's scope better than the pod.
		if p.Reason == bootstrap.ReasonBroadScope {
			continue
		}
		harmless := p.Reason == bootstrap.ReasonClockSkew || p.Reason == bootstrap.ReasonInvalidCallerCA ||
			p.Object == tlspolicy.Object.String() || strings.Contains(p.Rule, `"`+resource.Events.Plural+`"`)
		c.find(errorIf(p.Degraded && e.Ready && !harmless), "PodProblem", pod, cmp.Or(c.setupFix, c.events()), "reports %s: %s: %s", p.Reason, p.Object, p.Message)
	}
}

// listForeignRoots lists the roots that only an admin or a revocation will remove.
func (c *checker) listForeignRoots() {
	replicas := c.in.Replicas()
	if len(replicas) == 0 || slices.ContainsFunc(replicas, func(e *model.Endpoint) bool { return e.Pair == nil }) {
		return
	}
	for _, root := range c.in.Roots(c.now) {
		if len(root.NeededBy) == 0 && !pki.IsIssuedByHookcert(root.Certificate) {
			c.result.ForeignRoots = append(c.result.ForeignRoots, Root{root.Subject.String(), pki.Fingerprint(root.Certificate)})
		}
	}
}

// checkExpiry reports a served certificate that its issuer should have replaced by now.
func (c *checker) checkExpiry(pod resource.Ref, pair *pki.KeyPair, ready bool) {
	leaf := pair.Leaf()
	if deadline, _ := pki.RenewalDeadlines(pki.NewFromPeerChain(pair.Chain[:1]), plannedRenewal(leaf), time.Time{}); c.now.Before(deadline) {
		return
	}
	verb := "expires"
	if pki.IsExpired(leaf, c.now) {
		verb = "expired"
	}
	c.find(errorIf(ready), "Expiring", pod, c.issuerFix(), "serves a certificate that %s at %s; renew it, and restart a server that does not reload it", verb, pki.FormatTime(leaf.NotAfter))
}

// plannedRenewal is when hookcert replaces cert, or zero if it is not hookcert's.
func plannedRenewal(cert *x509.Certificate) time.Time {
	if cert == nil || !pki.IsIssuedByHookcert(cert) {
		return time.Time{}
	}
	return pki.RenewAt(cert, cert.NotAfter.Sub(pki.IssuedAt(cert)))
}

// errorIf returns the severity of a fault that makes calls fail only in some cases, as when its pod is ready.
func errorIf(callsFail bool) Severity {
	if callsFail {
		return Error
	}
	return Warning
}
