package bootstrap_test

import (
	"crypto/tls"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"net/http"
	"path"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/bootstrap"
)

// A bootstrapper works with any server that accepts a tls.Config.
func Example() {
	certs, err := bootstrap.New(ctrl.GetConfigOrDie(), bootstrap.Options{
		Enabled: true,
		Service: "my-api",
		Targets: []string{"apiservice/v1.example.com"},
	})
	if err != nil {
		log.Fatal(err)
	}
	http.HandleFunc("/readyz", func(w http.ResponseWriter, req *http.Request) {
		if err := certs.ReadyCheck(req); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})
	listener, err := tls.Listen("tcp", ":8443", &tls.Config{GetCertificate: certs.GetCertificate})
	if err != nil {
		log.Fatal(err)
	}
	go func() { log.Fatal(http.Serve(listener, nil)) }()

	if err := certs.Start(ctrl.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}

// Naming the targets limits every rule to named objects, except for Events.
func ExamplePermissions() {
	rules, err := bootstrap.Permissions(bootstrap.Options{
		Service: "webhook",
		Targets: []string{"validating/my-operator"},
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, rule := range append(rules.Cluster, rules.Namespaced...) {
		fmt.Println(rule.Verbs, rule.Resources, rule.ResourceNames)
	}
	// Output:
	// [list patch watch] [validatingwebhookconfigurations] [my-operator]
	// [create get list patch watch] [secrets] [webhook-cert]
	// [create] [events] []
}

// An operator that registers its own webhooks embeds controller-gen's manifest.
func ExampleParseManifest() {
	manifest := []byte(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: my-operator
webhooks:
- name: validate.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service: {namespace: system, name: webhook-service, path: /validate}
`)
	webhooks, err := bootstrap.ParseManifest(manifest)
	if err != nil {
		log.Fatal(err)
	}
	rules, err := bootstrap.Permissions(bootstrap.Options{
		Service:  "webhook",
		Register: webhooks,
		Owner:    "clusterrole/my-operator",
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, rule := range rules.Cluster {
		fmt.Println(rule.Verbs, rule.ResourceNames)
	}
	// Output:
	// [list patch watch] [my-operator]
	// [create delete] [my-operator]
	// [list] [my-operator]
}

// A controller that deploys its own webhook server defines that server's options once,
// and derives the container's variables and the RBAC objects from them.
func ExampleOptions_Env() {
	server := bootstrap.Options{
		Enabled:   true,
		Service:   "webhook",
		Namespace: "ns",
		Targets:   []string{"validating/my-operator"},
	}
	for _, variable := range server.Env() {
		fmt.Printf("%s=%s\n", variable.Name, variable.Value)
	}
	// Output:
	// WEBHOOK_CERT_BOOTSTRAP=true
	// WEBHOOK_CERT_NAMESPACE=ns
	// WEBHOOK_CERT_SERVICE=webhook
	// WEBHOOK_CERT_TARGETS=validating/my-operator
}

func ExampleRules_Objects() {
	rules, err := bootstrap.Permissions(bootstrap.Options{
		Service: "webhook",
		Targets: []string{"validating/my-operator"},
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, object := range rules.Objects("webhook-certs", "ns", "webhook-server") {
		fmt.Println(object.GetObjectKind().GroupVersionKind().Kind, path.Join(object.GetNamespace(), object.GetName()))
	}
	// Output:
	// ClusterRole webhook-certs
	// ClusterRoleBinding webhook-certs
	// Role ns/webhook-certs
	// RoleBinding ns/webhook-certs
}

// The Secret can have the labels and annotations that an admission policy or a backup tool requires.
func ExampleOptions_secretLabels() {
	var opts bootstrap.Options
	flags := flag.NewFlagSet("operator", flag.ExitOnError)
	opts.BindFlags(flags)
	_ = flags.Parse([]string{
		"--webhook-cert-secret-labels=team=shop,velero.io/exclude-from-backup=true",
		`--webhook-cert-secret-annotations="argocd.argoproj.io/sync-options=Prune=false,Delete=false"`,
	})
	fmt.Println(opts.SecretLabels)
	fmt.Println(opts.SecretAnnotations)
	// Output:
	// map[team:shop velero.io/exclude-from-backup:true]
	// map[argocd.argoproj.io/sync-options:Prune=false,Delete=false]
}

// An edit that weakens a security webhook is reverted. That requires no more permissions than registering it does.
func ExampleOptions_registerPolicy() {
	webhooks := &admissionv1.ValidatingWebhookConfiguration{
		Name: "my-operator",
		Webhooks: []admissionv1.ValidatingWebhook{{
			Name: "validate.example.com",
			// An empty reference is replaced with Options.Service.
			ClientConfig: admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{}},
		}},
	}
	rules, err := bootstrap.Permissions(bootstrap.Options{
		Service:        "webhook",
		Register:       []client.Object{webhooks},
		RegisterPolicy: bootstrap.RegisterEnforce,
		Owner:          "none",
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, rule := range rules.Cluster {
		fmt.Println(rule.Verbs, rule.ResourceNames)
	}
	// Output:
	// [list patch watch] [my-operator]
	// [create] [my-operator]
}

// A server outside the cluster has no Service, and is given its URL instead.
func ExampleOptions_url() {
	rules, err := bootstrap.Permissions(bootstrap.Options{
		URL:     "https://host.docker.internal:9443",
		Targets: []string{"validating/my-operator"},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("the certificate is stored in", rules.Namespaced[0].ResourceNames)
	// Output: the certificate is stored in [webhook-service-cert]
}

// Code that reads a status compares its fields with this package's constants.
func ExampleStatus() {
	var status bootstrap.Status // from Bootstrapper.Status or, as here, from its handler
	_ = json.Unmarshal([]byte(`{
		"source": "self-signed", "nextRenewal": "2027-02-24T12:00:00Z",
		"targets": [{"kind": "ValidatingWebhookConfiguration", "name": "shop", "state": "Untrusted"}],
		"problems": [{"reason": "Forbidden", "rule": "- verbs: [patch]"}]
	}`), &status)

	if status.Source == bootstrap.SourceSelfSigned {
		fmt.Println("renews on", status.NextRenewal.Format(time.DateOnly),
			"or when its Secret gets", bootstrap.AnnotationRotate)
	}
	for _, target := range status.Targets {
		if target.State == bootstrap.StateUntrusted {
			fmt.Println(target.Name, "rejects the certificate")
		}
	}
	for _, problem := range status.Problems {
		if problem.Reason == bootstrap.ReasonForbidden {
			fmt.Println("add this rule:", problem.Rule)
		}
	}
	// Output:
	// renews on 2027-02-24 or when its Secret gets hookcert.io/rotate
	// shop rejects the certificate
	// add this rule: - verbs: [patch]
}
