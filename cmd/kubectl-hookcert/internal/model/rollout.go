package model

import (
	"fmt"
	"path"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
)

// RolloutGap says why a rollout of w leaves the Service with no pod for a while, if it does.
func (w *Workload) RolloutGap() string {
	const result = ", so a rollout stops the last old pod before a new one is ready, and calls fail meanwhile"
	replicas := int(ptr.Deref(w.Replicas, 1))
	switch rolling := w.Strategy.RollingUpdate; {
	case replicas == 0:
	case w.Strategy.Type == appsv1.RecreateDeploymentStrategyType:
		return "has the strategy Recreate" + result + "; use RollingUpdate"
	case w.Ref.Type == StatefulSets && replicas == 1:
		return "has one replica" + result + "; give it two"
	case rolling != nil && rolling.MaxUnavailable != nil:
		if unavailable, _ := intstr.GetScaledValueFromIntOrPercent(rolling.MaxUnavailable, replicas, false); unavailable >= replicas {
			return fmt.Sprintf("has replicas: %d and maxUnavailable: %s%s; set maxUnavailable to 0", replicas, rolling.MaxUnavailable, result)
		}
	}
	return ""
}

// ProbeFault says why the container's probes do not keep calls from a pod whose certificate is not trusted, or restart such a pod.
func (c *Config) ProbeFault() string {
	const fix = "; point it at the path that has the webhook server's StartedChecker, usually /readyz"
	ready, live := c.Container.ReadinessProbe, c.Container.LivenessProbe
	switch {
	case ready == nil:
	case ready.HTTPGet != nil && path.Clean(ready.HTTPGet.Path) == "/metrics":
		return "has its readiness probe on /metrics, which answers before the webhooks can" + fix
	case !c.Enabled():
	case ready.TCPSocket != nil:
		return "has a TCP readiness probe, which passes before the certificate is trusted" + fix
	case ready.HTTPGet != nil && live != nil && live.HTTPGet != nil && ready.HTTPGet.Path == live.HTTPGet.Path && ready.HTTPGet.Port == live.HTTPGet.Port:
		return fmt.Sprintf("has both probes on %s, so either readiness ignores the certificate, or a pod that waits for it is restarted; "+
			"use StartedChecker for readiness alone, and healthz.Ping for liveness", ready.HTTPGet.Path)
	}
	return ""
}
