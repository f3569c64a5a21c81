package kubelet

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// waitForEndpoints waits until the EndpointSlices in namespace are in sync with its pods.
func (n *Node) waitForEndpoints(t scope.T, namespace string) {
	t.Helper()
	wait.Until(t, "the EndpointSlices list the pods", func() error {
		var services corev1.ServiceList
		var pods corev1.PodList
		var all discoveryv1.EndpointSliceList
		for _, list := range []client.ObjectList{&services, &pods, &all} {
			if err := n.Cluster.Client.List(t.Context(), list, client.InNamespace(namespace)); err != nil {
				return err
			}
		}
		for _, s := range services.Items {
			expected := selectedPods(s, pods.Items)
			got := listedPods(s, all.Items)
			if len(s.Spec.Selector) > 0 && s.Spec.Type != corev1.ServiceTypeExternalName && !maps.Equal(got, expected) {
				return fmt.Errorf("the Service %s has endpoints %v, expected %v", s.Name, got, expected)
			}
		}
		return nil
	})
}

// selectedPods maps each pod that s selects to whether it should receive connections.
func selectedPods(s corev1.Service, pods []corev1.Pod) map[string]bool {
	selected := map[string]bool{}
	for _, pod := range pods {
		if pod.Status.PodIP != "" && selects(s, corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta}) {
			ready := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
				return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
			})
			selected[pod.Name] = s.Spec.PublishNotReadyAddresses || ready && pod.DeletionTimestamp == nil
		}
	}
	return selected
}

// listedPods maps each pod in the EndpointSlices of s to whether it is ready.
func listedPods(s corev1.Service, all []discoveryv1.EndpointSlice) map[string]bool {
	listed := map[string]bool{}
	for _, slice := range all {
		for _, e := range slice.Endpoints {
			if slice.Labels[discoveryv1.LabelServiceName] == s.Name && e.TargetRef != nil {
				listed[e.TargetRef.Name] = *e.Conditions.Ready
			}
		}
	}
	return listed
}
