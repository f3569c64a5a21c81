package packaging

import (
	"flag"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/operator/example"
	"github.com/hookcert/hookcert/test/internal/operator/plugin"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// maxLengthReleaseName has Helm's maximum length, and starts with a digit, which is invalid in a Service name.
var maxLengthReleaseName = "1" + strings.Repeat("x", 52)

// helmRelease is a release of the example's chart, and the pods that run for it.
type helmRelease struct {
	*example.Operator
	t               *testing.T
	namespace, name string
	pods            []*operator.Process
}

func (r *helmRelease) runHelm(command string, args ...string) {
	r.t.Helper()
	_, err := process.RunBinary(
		r.t, "helm",
		slices.Concat([]string{command, r.name, "--namespace=" + r.namespace, "--kubeconfig=" + r.Kubeconfig}, args)...,
	)
	scope.Must(r.t, err)
}

// rollOut emulates the Deployment controller: it stops the old pods once the new pods are ready.
func (r *helmRelease) rollOut() {
	r.t.Helper()
	var deployments appsv1.DeploymentList
	scope.Must(
		r.t,
		r.Client.List(
			r.t.Context(), &deployments, client.InNamespace(r.namespace),
			client.MatchingLabels{"app.kubernetes.io/instance": r.name},
		),
	)
	oldPods := r.pods
	r.pods = nil
	for _, deployment := range deployments.Items {
		r.pods = append(r.pods, r.RunPods(&deployment)...)
	}
	for _, pod := range oldPods {
		scope.Must(r.t, pod.Stop())
	}
}

func TestHelm_InstallUpgradeRollbackAndReinstall(t *testing.T) {
	t.Parallel()
	o := example.Start(t)
	chart := example.Path(t, "chart")
	const shortDelayValues = "--set=replicas=1,env.WEBHOOK_CERT_SETTLE=1s,env.WEBHOOK_SHUTDOWN_DELAY=1s"
	r := &helmRelease{Operator: o, t: t, namespace: "first", name: maxLengthReleaseName}
	r.runHelm("install", chart, "--create-namespace", shortDelayValues, "--set=networkPolicy.enabled=true,replicas=2")
	r.rollOut()
	o.WaitServing()
	scope.Must(t, o.Client.Create(t.Context(), example.NewWorkspace("default", "retained")))
	selfSigned := r.pods[0].Leaf()

	ca := testpki.NewCA(t, testpki.Spec{})
	scope.Must(
		t, o.Client.Create(t.Context(), &corev1.Secret{
			Namespace: r.namespace,
			Name:      "company",
			Data:      fixture.EncodeKeyPair(ca),
		}),
	)
	traffic := fixture.StartLoad(t, fixture.LoadOptions{}, o.CallWebhooks)
	r.runHelm("upgrade", chart, shortDelayValues, "--set=certificate.source=ca,certificate.sourceSecret=company")
	r.rollOut()
	traffic.WaitForCalls(3)
	if err := r.pods[0].Leaf().CheckSignatureFrom(ca.Certificate); err != nil {
		t.Errorf("verify the leaf against the CA after the upgrade to certificate.source=ca: %v", err)
	}
	r.runHelm("rollback")
	r.rollOut()
	traffic.WaitForCalls(3)
	if !r.pods[0].Leaf().Equal(selfSigned) {
		t.Error("the rollback did not restore the self-signed certificate")
	}
	t.Log(traffic.StopAndCheck())

	secondInstallArgs := []string{
		"install", "second", chart, "--namespace=second", "--create-namespace", "--set=crd.install=false",
		"--kubeconfig=" + o.Kubeconfig,
	}
	if _, err := process.RunBinary(t, "helm", secondInstallArgs...); err == nil ||
		!strings.Contains(err.Error(), "already installed") || o.RunKubectl(
		"get", "namespace/second", "--ignore-not-found",
	) != "" {
		t.Errorf("expected a second release to be rejected before its namespace is created, got error %v", err)
	}

	r.runHelm("uninstall")
	r.rollOut()
	remaining := o.RunKubectl("get", "mutatingwebhookconfigurations,validatingwebhookconfigurations", "--output=name")
	if remaining != "" {
		t.Errorf("webhook configurations remain after the uninstall: %s", remaining)
	}

	// The CRD remains, with the Service reference and caBundle of the first release.
	r = &helmRelease{Operator: o, t: t, namespace: "second", name: "v1.2"}
	r.runHelm("install", chart, "--create-namespace", "--take-ownership", shortDelayValues)
	r.rollOut()
	o.WaitServing()
	o.RunKubectl("get", "--namespace=default", "workspaces.v1alpha1.example.hookcert.io/retained")
	wait.Until(t, "the new release has no problem", func() error {
		if status := r.pods[0].Status(); len(status.Problems) > 0 || len(status.Targets) != 4 {
			return fmt.Errorf("expected 4 targets and no problems, got status %+v", status)
		}
		return nil
	})
}

func renderChart(t *testing.T, namespace, name string, values ...string) (string, error) {
	t.Helper()
	return process.RunBinary(
		t, "helm", "template", name, example.Path(t, "chart"), "--namespace="+namespace,
		"--set="+strings.Join(values, ","),
	)
}

func getTypedObject[T any](t *testing.T, objects map[string]*unstructured.Unstructured, key string) (typed T) {
	t.Helper()
	if objects[key] == nil {
		t.Fatalf("the chart has no %s", key)
	}
	scope.Must(t, runtime.DefaultUnstructuredConverter.FromUnstructured(objects[key].Object, &typed))
	return typed
}

func TestHelmChart_MatchesKustomizeConfig(t *testing.T) {
	t.Parallel()
	built, err := process.RunBinary(t, "kubectl", "kustomize", example.Path(t, "config/monitored"))
	scope.Must(t, err)
	expected := fixture.DecodeManifests(t, built)
	delete(expected, "Namespace /"+example.Namespace)

	rendered, err := renderChart(t, example.Namespace, example.Name, "monitoring.enabled=true", "crd.keep=false")
	scope.Must(t, err)
	rendered = strings.NewReplacer(
		example.Name+"."+example.Namespace, example.Name, example.Name+"-webhook", example.ServiceName,
	).Replace(rendered)
	// The chart adds the release's label, and restricts the alerts to its namespace.
	additions := regexp.MustCompile(`(?m)^ *app.kubernetes.io/instance: .*\n|,\s+namespace="workspace-system"|"app.kubernetes.io/instance":"[^"]*",`)
	got := fixture.DecodeManifests(t, additions.ReplaceAllString(rendered, ""))
	// hookcert's variables and roles are tested separately.
	for _, objects := range []map[string]*unstructured.Unstructured{got, expected} {
		maps.DeleteFunc(objects, func(key string, _ *unstructured.Unstructured) bool {
			return regexp.MustCompile(`^(Deployment|PodDisruptionBudget) |-certs$|-hookcert[-a-z]*(\.|$)`).MatchString(key)
		})
	}

	for key, object := range expected {
		actualYAML, err := yaml.Marshal(got[key])
		scope.Must(t, err)
		expectedYAML, err := yaml.Marshal(object)
		scope.Must(t, err)
		if string(actualYAML) != string(expectedYAML) {
			t.Errorf("%s: the chart has\n%s\nand config/ has\n%s", key, actualYAML, expectedYAML)
		}
		delete(got, key)
	}
	for key := range got {
		t.Errorf("only the chart has %s", key)
	}
}

func TestHelmChart_RBACMatchesPermissionsPerSource(t *testing.T) {
	t.Parallel()
	for _, values := range []string{
		"certificate.source=auto,certificate.volume.secret.secretName=tls",
		"certificate.source=auto,certificate.sourceSecret=ca,certificate.publishRoots=false",
		"certificate.source=self-signed,certificate.secret=old,crd.install=false",
		"certificate.source=ca,certificate.sourceSecret=ca",
		"certificate.source=secret,certificate.sourceSecret=tls",
		"certificate.source=files,certificate.volume.secret.secretName=tls",
		"certificate.source=cert-manager,certificate.sourceSecret=tls,certificate.issuer=ClusterIssuer/corporate",
		"certificate.source=service-ca,certificate.sourceSecret=tls",
		"certificate.source=service-ca,certificate.sourceSecret=tls,certificate.fallback=true",
	} {
		rendered, err := renderChart(t, "ns", "a", values)
		scope.Must(t, err)
		p := plugin.New(t)
		p.Stdin = rendered
		p.Check("-f", "-").ExpectCodes(0)

		objects := fixture.DecodeManifests(t, rendered)
		var opts bootstrap.Options
		flags := flag.NewFlagSet("", flag.ContinueOnError)
		opts.BindFlags(flags)
		deployment := getTypedObject[appsv1.Deployment](t, objects, "Deployment ns/workspace-a")
		for _, v := range deployment.Spec.Template.Spec.Containers[0].Env[1:] {
			scope.Must(t, flags.Set(strings.ToLower(strings.ReplaceAll(v.Name, "_", "-")), v.Value))
		}
		if !strings.HasPrefix(values, "certificate.source="+opts.Source+",") {
			t.Errorf("with %s the source is %s", values, opts.Source)
		}
		rules, err := bootstrap.Permissions(opts)
		scope.Must(t, err)
		for key, required := range map[string][]rbacv1.PolicyRule{
			"ClusterRole /workspace-a-hookcert.ns": append(rules.Cluster, fixture.TLSProfileReadRule),
			"Role ns/workspace-a-hookcert":         rules.Namespaced,
		} {
			granted := getTypedObject[rbacv1.Role](t, objects, key).Rules
			if got, expected := flattenRules(granted), flattenRules(required); !slices.Equal(got, expected) {
				t.Errorf("with %s, %s grants\n%q, expected\n%q", values, key, got, expected)
			}
		}
	}
}

func TestHelmChart_RejectsInvalidSourceValues(t *testing.T) {
	t.Parallel()
	for values, expected := range map[string]string{
		"certificate.source=vault":                                     `certificate.source is "vault"`,
		"certificate.source=ca":                                        "certificate.sourceSecret must",
		"env.WEBHOOK_CERT_SOURCE=ca":                                   "env.WEBHOOK_CERT_SOURCE cannot",
		"certificate.source=self-signed,certificate.sourceSecret=tls":  "certificate.sourceSecret must",
		"certificate.source=cert-manager,certificate.sourceSecret=tls": "certificate.issuer must",
		"certificate.issuer=Issuer/a":                                  "certificate.issuer must",
		"certificate.source=files":                                     "certificate.volume must",
	} {
		if _, err := renderChart(t, "ns", "a", values); err == nil || !strings.Contains(err.Error(), "): "+expected) {
			t.Errorf("with %s: expected an error containing %q, got %v", values, expected, err)
		}
	}
}

func TestHelmChart_ObjectNamesAreValidAndUnique(t *testing.T) {
	t.Parallel()
	owners := map[string]string{}
	for _, release := range []string{
		"one/a-b", "one/a.b", "two/a-b", "123/456",
		"one/" + maxLengthReleaseName, "one/" + maxLengthReleaseName[:52] + "y",
	} {
		namespace, name, _ := strings.Cut(release, "/")
		rendered, err := renderChart(t, namespace, name, "crd.install=false", "monitoring.enabled=true")
		scope.Must(t, err)
		for key, object := range fixture.DecodeManifests(t, rendered) {
			if other, exists := owners[key]; exists {
				t.Errorf("both %s and %s have %s", other, release, key)
			}
			owners[key] = release
			validateName := validation.IsDNS1123Subdomain
			if object.GetKind() == "Service" {
				validateName = validation.IsDNS1035Label
			}
			if violations := validateName(object.GetName()); len(violations) > 0 ||
				object.GetLabels()["app.kubernetes.io/instance"] != name {
				t.Errorf(
					"release %s: %s has an invalid name or instance label; labels: %v, name violations: %v", release,
					key, object.GetLabels(), violations,
				)
			}
		}
	}
}

func TestHelmChart_PoliciesAndTopologySpread(t *testing.T) {
	t.Parallel()
	renderPolicyKinds := func(kubeVersion string, values string) (kinds []string) {
		rendered, err := process.RunBinary(
			t, "helm", "template", "a", example.Path(t, "chart"), "--kube-version="+kubeVersion, "--set="+values,
		)
		scope.Must(t, err)
		for _, object := range fixture.DecodeManifests(t, rendered) {
			if strings.Contains(object.GetKind(), "Policy") || object.GetKind() == "PodDisruptionBudget" {
				kinds = append(kinds, object.GetKind())
			}
		}
		if !strings.Contains(rendered, "topologyKey: kubernetes.io/hostname") {
			t.Error("the pods are not spread across nodes")
		}
		return slices.Sorted(slices.Values(kinds))
	}
	got := fmt.Sprint(renderPolicyKinds("v1.30.0-eks-1", "networkPolicy.enabled=true"))
	if got != "[NetworkPolicy PodDisruptionBudget ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding]" {
		t.Errorf(
			"kinds are %s, expected a NetworkPolicy, a PodDisruptionBudget, and an admission policy with its binding",
			got,
		)
	}
	if got := renderPolicyKinds("v1.29.4", "replicas=1"); len(got) > 0 {
		t.Errorf("expected no policy or PodDisruptionBudget on Kubernetes 1.29 with replicas=1, got %s", got)
	}
}
