package model

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/hookcert/hookcert/internal/resource"
)

func expectFault(t *testing.T, input, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) || want == "" && got != "" {
		t.Errorf("%s: got %q, want %q", input, got, want)
	}
}

func TestWhichRolloutsLeaveNoPod(t *testing.T) {
	for _, c := range []struct {
		kind       resource.Type
		spec, want string
	}{
		{Deployments, "{}", ""},
		{Deployments, "{strategy: {type: Recreate}}", "Recreate"},
		{Deployments, "{replicas: 0, strategy: {type: Recreate}}", ""},
		{Deployments, "{strategy: {rollingUpdate: {maxUnavailable: 25%}}}", ""},
		{Deployments, "{strategy: {rollingUpdate: {maxUnavailable: 1}}}", "maxUnavailable: 1"},
		{Deployments, "{replicas: 2, strategy: {rollingUpdate: {maxUnavailable: 1}}}", ""},
		{Deployments, "{replicas: 3, strategy: {rollingUpdate: {maxUnavailable: 100%}}}", "100%"},
		{StatefulSets, "{}", "one replica"},
		{DaemonSets, "{}", ""},
	} {
		raw, _ := yaml.YAMLToJSON([]byte("spec: " + c.spec))
		var objects Objects
		if err := objects.Add(c.kind, raw, "ns"); err != nil {
			t.Fatal(err)
		}
		expectFault(t, c.spec, objects.Workloads[0].RolloutGap(), c.want)
	}
}

func TestWhichProbesBreakARollout(t *testing.T) {
	const on = "args: [--webhook-cert-bootstrap], "
	for text, want := range map[string]string{
		on + "readinessProbe: {httpGet: {path: /readyz, port: 1}}, livenessProbe: {httpGet: {path: /healthz, port: 1}}": "",
		on + "readinessProbe: {httpGet: {path: /readyz, port: 1}}, livenessProbe: {httpGet: {path: /readyz, port: 1}}":  "both probes",
		on + "readinessProbe: {tcpSocket: {port: 9443}}":                                                                "TCP",
		"readinessProbe: {tcpSocket: {port: 9443}}":                                                                     "",
		"readinessProbe: {httpGet: {path: /metrics, port: 1}}":                                                          "/metrics",
	} {
		var container corev1.Container
		if err := yaml.Unmarshal([]byte("{"+text+"}"), &container); err != nil {
			t.Fatal(err)
		}
		expectFault(t, text, ReadConfig(&corev1.PodTemplateSpec{}, &container, "ns").ProbeFault(), want)
	}
}
