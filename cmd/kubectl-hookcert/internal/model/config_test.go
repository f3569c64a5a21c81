package model

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestAContainersOptionsAreReadAsTheLibraryWouldReadThem(t *testing.T) {
	t.Setenv("WEBHOOK_CERT_SERVICE", "from-the-admins-shell")
	for container, want := range map[string]string{
		`{}`: "false  ns []",
		`{args: [--webhook-cert-bootstrap, --webhook-cert-service, a]}`:                                       "true a ns []",
		`{command: [manager, -webhook-cert-service=a], args: [--webhook-cert-service=b]}`:                     "false b ns []",
		`{args: [--webhook-cert-service=a], env: [{name: WEBHOOK_CERT_SERVICE, value: b}]}`:                   "false a ns []",
		`{args: ["--webhook-cert-service=$(NAME)-hooks"], env: [{name: NAME, value: a}]}`:                     "false a-hooks ns []",
		`{env: [{name: WEBHOOK_CERT_BOOTSTRAP, value: ""}, {name: POD_NAMESPACE, value: other}]}`:             "false  other []",
		`{env: [{name: WEBHOOK_CERT_SERVICE, valueFrom: {configMapKeyRef: {name: settings, key: service}}}]}`: "false  ns [webhook-cert-service]",
	} {
		pod := corev1.PodSpec{Containers: make([]corev1.Container, 1)}
		if err := yaml.UnmarshalStrict([]byte(container), &pod.Containers[0]); err != nil {
			t.Fatal(err)
		}
		c := ReadConfig(&corev1.PodTemplateSpec{Spec: pod}, &pod.Containers[0], "ns")
		if got := fmt.Sprintf("%t %s %s %v", c.Enabled(), c.Certs.Service, c.Certs.Namespace, c.Hidden); got != want || c.Err != nil {
			t.Errorf("%s: got %q and the error %v, want %q", container, got, c.Err, want)
		}
	}
}
