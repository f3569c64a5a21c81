package check

import (
	"cmp"
	"crypto/x509"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/target"
	"github.com/hookcert/hookcert/internal/trust"
)

// checkTarget checks a target's bundles and rules, and each pod's chain against its bundles.
func (c *checker) checkTarget(t *model.Target) {
	line := Target{Kind: t.Ref.Kind, Name: t.Ref.Name, Roots: len(model.BundleRoots(t)), Pods: map[string]trust.State{}}
	var rejections []rejection
	pods := map[rejection][]string{}
	for _, pod := range c.in.Endpoints {
		if !slices.ContainsFunc(t.Calls, func(call target.ClientConfigRef) bool { return model.PortOf(call) == pod.Port }) || line.Pods[pod.Name] == trust.Untrusted {
			continue
		}
		state, r := c.checkTrust(t, pod)
		line.Pods[pod.Name] = state
		if state != trust.Untrusted {
			continue
		}
		if len(pods[r]) == 0 {
			rejections = append(rejections, r)
		}
		pods[r] = append(pods[r], pod.Name)
	}
	for _, r := range rejections {
		c.find(r.severity, "Untrusted", t.Ref, r.fix, "rejects the certificate of pod %s: %s", strings.Join(pods[r], " and pod "), r.cause)
	}
	c.result.Targets = append(c.result.Targets, line)

	if t.SkipVerify {
		c.find(Warning, "Unverified", t.Ref, c.edit(t.Ref), "has insecureSkipTLSVerify, so any server can answer for it; remove that field, and give it a caBundle")
	}
	c.checkBundles(t)
	c.checkRules(t)
}

// rejection is why a target rejects a pod. Pods with the same rejection share a finding.
type rejection struct {
	severity   Severity
	cause, fix string
}

// checkTrust returns t's state toward the chain that pod serves, and for Untrusted the rejection.
func (c *checker) checkTrust(t *model.Target, pod *model.Endpoint) (trust.State, rejection) {
	switch {
	case pod.Pair == nil:
		return trust.Unknown, rejection{}
	case t.SkipVerify:
		return trust.Unverified, rejection{}
	}
	for i, entry := range t.Entries {
		if model.PortOf(t.Calls[i]) != pod.Port {
			continue
		}
		// An empty bundle stands for the API server's own roots. This machine's say nothing about those.
		err := errors.New("the caBundle is empty, and no public CA issues a certificate for a Service")
		if entry.Bundle.Value() != "" {
			err = c.verifier.Verify(pod.Pair, entry.Bundle, entry.Host, c.now)
		}
		if err != nil {
			fix := c.trustFix(t, pod)
			if pod.Ready {
				c.failing[t] = cmp.Or(c.failing[t], fix)
			}
			return trust.Untrusted, rejection{errorIf(pod.Ready), err.Error(), fix}
		}
		c.checkRootExpiry(t, entry, pod.Pair)
	}
	return trust.Trusted, rejection{}
}

// trustFix returns the command for a target that rejects pod's pair.
func (c *checker) trustFix(t *model.Target, pod *model.Endpoint) string {
	// A pod whose certificate is for another name may be another operator's, which no fix may touch.
	isReplica := pod.Pair.Leaf().VerifyHostname(c.in.Host()) == nil
	othersAccepted := slices.ContainsFunc(c.in.Endpoints, func(other *model.Endpoint) bool {
		return other.Pair != nil && other.Pair.Verify(model.BundleRoots(t), c.in.Host(), c.now) == nil
	})
	switch {
	case c.setupFix != "" && !c.isAnotherOperators(pod):
		return c.setupFix
	case !isReplica:
		return c.edit(c.in.Ref)
	case c.hookcert != nil:
		return c.events()
	case othersAccepted && pod.Pod.Name != "": // It has not taken up the current certificate.
		return c.withCaution(c.kubectl(pod.Pod, "delete"), "the fix deletes %s with its emptyDir volumes; only a pod that has a controller is replaced", pod.Pod)
	case t.ExternalInjector != "":
		return c.issuerFix()
	}
	// Nobody keeps this bundle. That a pod presents a certificate is no reason to trust it, so only a root that another target holds will do.
	path := pod.Pair.ShortestPath(model.BundleRoots(c.in.Targets...), c.now)
	if path == nil {
		return c.edit(t.Ref)
	}
	var ops []target.Op
	for _, entry := range t.Entries {
		ops = append(ops, target.NewAddOp(entry.Path, pki.EncodeCertificates(pki.Union(path[len(path)-1:], c.verifier.Roots(entry.Bundle)))))
	}
	return c.jsonPatch(t.Ref, ops...)
}

// checkRootExpiry reports a bundle that accepts pair only through a CA that should have been replaced by now.
func (c *checker) checkRootExpiry(t *model.Target, entry target.Entry, pair *pki.KeyPair) {
	key := pairAndBundle{pair, entry.Bundle}
	ca, known := c.expiringCAs[key]
	if !known {
		if anchored, err := pair.WithRoots(c.verifier.Roots(entry.Bundle), c.now); err == nil && anchored.CA != nil {
			if _, deadline := pki.RenewalDeadlines(anchored, time.Time{}, plannedRenewal(anchored.CA)); !c.now.Before(deadline) {
				ca = anchored.CA
			}
		}
		c.expiringCAs[key] = ca
	}
	if ca != nil {
		c.find(Error, "ExpiringBundle", t.Ref, c.issuerFix(), "trusts the pods only through CA %s, which expires at %s; replace that CA", pki.Describe(ca), pki.FormatTime(ca.NotAfter))
	}
}

// pairAndBundle is the key of a cached verification. Hundreds of targets may share one bundle.
type pairAndBundle struct {
	pair   *pki.KeyPair
	bundle target.Bundle
}

// checkBundles reports what is wrong with t's bundles whatever the pods serve.
func (c *checker) checkBundles(t *model.Target) {
	filledLater := c.hookcert != nil || t.ExternalInjector != ""
	for _, entry := range t.VerifiedEntries() {
		roots, empty := c.verifier.Roots(entry.Bundle), entry.Bundle.Value() == ""
		fix := cmp.Or(c.setupFix, c.failing[t], c.edit(t.Ref))
		switch {
		case !c.live() && !empty && c.hookcert != nil:
			c.find(Error, "FixedBundle", t.Ref, "", "has a caBundle, so each apply would take hookcert's root out of it; remove the field")
		case !c.live() && filledLater:
		case empty && !c.live():
			c.find(Warning, "NoBundle", t.Ref, "", "has no caBundle, and nothing in the manifests is known to fill it")
		case empty && !slices.ContainsFunc(c.in.Endpoints, func(e *model.Endpoint) bool { return e.Pair != nil }):
			c.find(Warning, "NoBundle", t.Ref, fix, "has no caBundle, so calls pass only if the API server's own roots include the CA")
		case empty:
		case len(roots) == 0:
			c.failing[t] = fix
			c.find(Error, "BadBundle", t.Ref, fix, "has a caBundle with no certificate in it, such as a placeholder")
		case !slices.ContainsFunc(roots, func(root *x509.Certificate) bool { return pki.IsValidAt(root, c.now) }):
			c.failing[t] = fix
			c.find(Error, "BadBundle", t.Ref, fix, "has no valid root in its caBundle: %v", pki.CheckValidity(roots[0], c.now))
		}
	}
	if c.live() && c.hookcert != nil && c.wasAppliedWithBundle(t) {
		c.find(Warning, "FixedBundle", t.Ref, c.kubectl(t.Ref, "annotate", corev1.LastAppliedConfigAnnotation+"-"),
			"was applied with a caBundle, so the next apply would take hookcert's root out of it; remove the field from its manifest too")
	}
}

// wasAppliedWithBundle reports whether the last manifest that kubectl applied to t has a caBundle for the Service.
func (c *checker) wasAppliedWithBundle(t *model.Target) bool {
	applied, err := target.Parse(t.Ref.Type, []byte(t.Object.Meta.Annotations[corev1.LastAppliedConfigAnnotation]))
	if err != nil {
		return false // kubectl apply has not written the object
	}
	return slices.ContainsFunc(applied.ClientConfigs, func(call target.ClientConfigRef) bool {
		return target.Host(call.Config) == c.in.Host() && len(call.Config.CABundle) > 0
	})
}

// checkRules reports the library's warnings about a webhook's rules.
func (c *checker) checkRules(t *model.Target) {
	server := target.Server{Hosts: []string{c.in.Host()}, Namespace: c.in.Ref.Namespace, NamespaceLabels: c.Objects.NamespaceLabels[c.in.Ref.Namespace]}
	if len(c.in.Workloads) > 0 {
		server.PodLabels = c.in.Workloads[0].Pod.Labels
	}
	warnings := func(call target.ClientConfigRef) []string {
		one := *t.Object
		one.ClientConfigs = []target.ClientConfigRef{call}
		return server.NewTarget(&one).Warnings
	}
	for _, call := range t.Calls {
		exempt := call
		exempt.Webhook.NamespaceSelector = excluding(call.Webhook.NamespaceSelector, server.Namespace)
		remaining := warnings(exempt)
		for _, warning := range warnings(call) {
			if slices.Contains(remaining, warning) {
				c.find(Warning, "BroadScope", t.Ref, c.edit(t.Ref), "%s", warning)
			} else {
				path := strings.TrimSuffix(call.Path, "clientConfig") + "namespaceSelector"
				c.find(Warning, "BlocksOwnPods", t.Ref, c.jsonPatch(t.Ref, target.NewAddOp(path, exempt.Webhook.NamespaceSelector)), "%s", warning)
			}
		}
	}
}

// excluding returns a selector that is like selector, which may be nil, but never matches namespace.
func excluding(selector *metav1.LabelSelector, namespace string) *metav1.LabelSelector {
	narrower := cmp.Or(selector.DeepCopy(), &metav1.LabelSelector{})
	narrower.MatchExpressions = append(narrower.MatchExpressions, metav1.LabelSelectorRequirement{
		Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpNotIn, Values: []string{namespace},
	})
	return narrower
}
