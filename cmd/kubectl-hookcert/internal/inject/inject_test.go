package inject_test

import (
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	certutil "k8s.io/client-go/util/cert"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/inject"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/manifest"
	"github.com/hookcert/hookcert/internal/tlspolicy"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// step changes the text of the scaffold.
type step func(t *testing.T, text string) string

func replace(from, to string) step {
	return func(t *testing.T, text string) string {
		if !strings.Contains(text, from) {
			t.Fatalf("the input has no %q", from)
		}
		return strings.ReplaceAll(text, from, to)
	}
}

func add(documents ...string) step {
	return func(_ *testing.T, text string) string { return text + "\n---\n" + strings.Join(documents, "\n---\n") }
}

func drop(kinds ...string) step {
	return func(_ *testing.T, text string) string {
		return strings.Join(slices.DeleteFunc(strings.Split(text, "---\n"), regexp.MustCompile(`(?m)^kind: (`+strings.Join(kinds, "|")+`)$`).MatchString), "---\n")
	}
}

func inContainer(line string) step { return replace("image: shop:v1", "image: shop:v1\n        "+line) }
func inPod(line string) step {
	return replace("      serviceAccountName:", "      "+line+"\n      serviceAccountName:")
}
func args(list ...string) step {
	return replace("- --leader-elect", "- "+strings.Join(list, "\n        - "))
}

func object(apiVersion, kind, name, rest string) string {
	return "apiVersion: " + apiVersion + "\nkind: " + kind + "\nmetadata: {name: " + name + ", namespace: shop}\n" + rest
}

func service(name, app string) string {
	return object("v1", "Service", name, "spec: {ports: [{port: 443, targetPort: 9443}], selector: {app: "+app+"}}")
}

func deployment(name, app string) string {
	return object("apps/v1", "Deployment", name, "spec: {template: {metadata: {labels: {app: "+app+"}}, spec: {containers: [{name: c}]}}}")
}

func certificate(name, spec string) string {
	return object("cert-manager.io/v1", "Certificate", name, "spec: {"+spec+"}")
}

func apiService(service, more string) string {
	return object("apiregistration.k8s.io/v1", "APIService", "v1.example.com", "spec: {service: {name: "+service+", namespace: shop}"+more+"}")
}

// fixedPair returns the Secret with a certificate that a chart has made for the webhook, and with more keys.
func fixedPair(t *testing.T, more string) string {
	pair, _, err := certutil.GenerateSelfSignedCertKey("webhook.shop.svc", nil, nil)
	must(t, err)
	return object("v1", "Secret", "webhook-server-cert", fmt.Sprintf("stringData: {tls.crt: %q, tls.key: any, %s}", pair, more))
}

func entry(config string) step {
	return replace("  sideEffects: None", "  sideEffects: None\n- {name: second.example.com, clientConfig: {"+config+"}}")
}

func scaffold(t *testing.T, steps ...step) string {
	raw, err := os.ReadFile("testdata/scaffold.yaml")
	must(t, err)
	text := string(raw)
	for _, s := range steps {
		text = s(t, text)
	}
	return text
}

// run takes the library's flags as name=value, without the prefix webhook-cert-, and its own as they are typed.
func run(t *testing.T, text, flags string) (out string, result *inject.Result, err error) {
	t.Helper()
	settings := inject.Settings{Namespace: "shop", Flags: map[string]string{}}
	for flag := range strings.FieldsSeq(flags) {
		name, value, _ := strings.Cut(flag, "=")
		switch {
		case name == "--service":
			settings.Services = append(settings.Services, value)
		case name == "--remove":
			settings.Remove = append(settings.Remove, value)
		case name == "--metrics":
			settings.Metrics = true
		case name == "--remove-ca-bundles":
			settings.RemoveBundles = true
		case name == "--policy":
			settings.NoPolicy = true
		case name == "--allow-default-account":
			settings.DefaultAccount = true
		case strings.HasPrefix(name, "webhook-"):
			settings.Flags[name] = value
		default:
			settings.Flags["webhook-cert-"+name] = value
		}
	}
	file, err := manifest.Read("in.yaml", strings.NewReader(text))
	must(t, err)
	result, err = inject.Run(file, settings)
	if err != nil {
		return "", nil, err
	}
	raw, err := file.YAML()
	must(t, err)
	return string(raw), result, nil
}

// env is a variable as it is in the output once white space is collapsed.
func env(name, value string) string { return "name: WEBHOOK_CERT_" + name + " value: " + value + " " }

const (
	aCertificate = "kind: Certificate"
	anIssuer     = "kind: Issuer metadata"
	theMount     = "mountPath: /tmp/k8s-webhook-server/serving-certs"
	theVolume    = "secret: secretName: webhook-server-cert"
	allTargets   = "crd/carts.example.com,validating/shop"
	fixedBundle  = "LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0t"
	bothServers  = "--service=webhook --service=shop/second"
	annotation   = "cert-manager.io/inject-ca-from: shop/serving-cert"
)

func TestInject(t *testing.T) {
	type list = []string
	noCertManager := drop("Certificate", "Issuer")
	unannotated := replace(annotation, "a: b")
	second := add(service("second", "other"), deployment("other", "other"))
	serviceCA := []step{
		noCertManager, replace(annotation, `service.beta.openshift.io/inject-cabundle: "true"`),
		replace("{name: webhook, namespace: shop}", "{name: webhook, annotations: {service.beta.openshift.io/serving-cert-secret-name: webhook-server-cert}}"),
	}
	metrics := []step{
		replace("        - --leader-elect\n", "        - --metrics-cert-path=/metrics-certs\n"),
		replace("        volumeMounts:\n", "        volumeMounts:\n        - {mountPath: /metrics-certs, name: m}\n"),
		replace("      volumes:\n", "      volumes:\n      - {name: m, secret: {secretName: metrics-tls}}\n"),
		add(certificate("metrics", "secretName: metrics-tls, dnsNames: [metrics.shop.svc], issuerRef: {name: selfsigned}"), object("monitoring.coreos.com/v1", "ServiceMonitor", "monitor",
			"spec: {endpoints: [{tlsConfig: {ca: {secret: {name: metrics-tls}}, cert: {secret: {name: metrics-tls}}, keySecret: {name: metrics-tls}}}]}")),
	}
	for name, c := range map[string]struct {
		input      []step
		flags      string
		has, lacks list
		note       string
	}{
		"the scaffold": {
			has:   list{env("BOOTSTRAP", `"true"`), env("SERVICE", "webhook"), env("TARGETS", allTargets), "--leader-elect", "Seconds: 10", "# An operator in", "metadata: {name: webhook, namespace: shop}"},
			lacks: list{"cert-manager.io", "caBundle:", "volume", "--webhook-cert-path", " annotations: ", "_NAMESPACE", "_SOURCE", "_SECRET"},
		},
		"no namespaces": {input: []step{replace(", namespace: shop", "")}, has: list{"name: webhook namespace: shop path: /validate"}, lacks: list{"cert-manager.io"}},
		"the scaffold's unused metrics Certificate goes too": {
			input: []step{add(certificate("metrics", "dnsNames: [SERVICE_NAME.SERVICE_NAMESPACE.svc], issuerRef: {name: selfsigned}, secretName: metrics"))},
			lacks: list{"cert-manager.io"},
		},
		"a metrics Certificate keeps the Issuer": {
			input: []step{add(certificate("metrics", "dnsNames: [metrics.shop.svc], issuerRef: {name: selfsigned}, secretName: metrics"))},
			has:   list{"{name: metrics,", anIssuer}, lacks: list{"serving-cert"}, note: "still needs cert-manager, for Issuer selfsigned, Certificate metrics",
		},
		"an Issuer with a CA stays, and so does that CA": {
			input: []step{replace("selfSigned: {}", "ca: {secretName: root}"), add(certificate("root", "isCA: true, issuerRef: {name: first}, secretName: root"), object("cert-manager.io/v1", "Issuer", "first", ""))},
			has:   list{anIssuer, "{name: root,", "{name: first,"}, lacks: list{"serving-cert"},
		},
		"a CA's key stays": {
			input: []step{replace("selfSigned: {}", "ca: {secretName: company}"), add(object("v1", "Secret", "company", "stringData: {tls.key: only-copy}"))},
			has:   list{anIssuer, "only-copy"}, lacks: list{aCertificate},
		},
		"a Secret whose content is not known stays": {
			input: []step{noCertManager, add(object("v1", "Secret", "webhook-server-cert", "stringData: {tls.key: only-copy}"))},
			has:   list{"only-copy"}, lacks: list{theMount}, note: "may hold a CA's key",
		},
		"a Secret that also has its CA's key stays": {input: []step{noCertManager, add(fixedPair(t, "ca.key: only-copy"))}, has: list{"only-copy"}, note: "may hold a CA's key"},
		"another server's certificate stays": {
			input: []step{
				args("--tls-cert-dir=/public"), replace("        volumeMounts:\n", "        volumeMounts:\n        - {name: public, mountPath: /public}\n"),
				replace("      volumes:\n", "      volumes:\n      - {name: public, secret: {secretName: public}}\n"), add(object("v1", "Secret", "public", "stringData: {tls.key: theirs}")),
			},
			has: list{"--tls-cert-dir=/public", "mountPath: /public", "theirs"}, lacks: list{theMount},
		},
		"a named target that another chart installs stays": {
			input: []step{drop("CustomResourceDefinition"), args("--webhook-cert-targets=crd/carts.example.com")}, has: list{env("TARGETS", allTargets)},
		},
		"a chart of CRDs": {input: []step{drop("Service", "Deployment", "ValidatingWebhookConfiguration", "Certificate", "Issuer")}, lacks: list{"cert-manager.io", "caBundle:"}, note: "must have crd/carts.example.com"},
		"a third party's operator stays as it is": {
			input: []step{second, add(apiService("second", ""))}, flags: "--service=webhook", has: list{"spec: {containers: [{name: c}]}"}, lacks: list{"apiservice/", "other-hookcert"},
		},
		"a native sidecar": {
			input: []step{replace("      containers:\n", "      containers: [{name: app}]\n      initContainers:\n"), inContainer("restartPolicy: Always")},
			has:   list{"containers: - name: app initContainers:", env("SERVICE", "webhook")}, lacks: list{theMount},
		},
		"the roles are applied with the workload": {
			input: []step{replace("kind: Deployment\nmetadata: {", "kind: Deployment\nmetadata: {labels: {part: shop}, annotations: {argocd.argoproj.io/sync-wave: '-1', note: mine}, ")},
			has:   list{`kind: Role metadata: annotations: argocd.argoproj.io/sync-wave: "-1" labels: part: shop name: manager-hookcert namespace`, "name: manager-hookcert-binding.shop"},
		},
		"a Certificate that the user names goes": {
			input: []step{inContainer("env: [{name: TLS_SECRET, value: webhook-server-cert}]")}, flags: "--remove=Certificate/serving-cert", lacks: list{"cert-manager.io"},
		},
		"one name for everything": {input: []step{replace("webhook-server-cert", "webhook"), replace("selfsigned", "webhook")}, lacks: list{"cert-manager.io"}},
		"a sidecar mounts the volume": {
			input: []step{inPod("- {name: sidecar, volumeMounts: [{name: webhook-certs, mountPath: /c}]}")},
			has:   list{theVolume, aCertificate, anIssuer}, lacks: list{theMount, "inject-ca-from"},
		},
		"the metrics server reads the same files": {
			input: []step{args("--metrics-cert-path=/tmp/k8s-webhook-server/serving-certs")},
			has:   list{theMount, aCertificate, env("SOURCE", "self-signed")}, note: "keeps its mount",
		},
		"a variable names the Secret":     {input: []step{inContainer("env: [{name: TLS_SECRET, value: webhook-server-cert}]")}, has: list{aCertificate}, lacks: list{theMount}, note: "still refers to it"},
		"a Certificate with another name": {input: []step{replace("dnsNames: [", "dnsNames: [shop.example.com, ")}, has: list{aCertificate}, note: "also for shop.example.com"},
		"another directory, in two arguments": {
			input: []step{replace("--webhook-cert-path=", "--cert-dir\n        - "), replace("/tmp/k8s-webhook-server/serving-certs", "/certs")},
			lacks: list{"/certs", "--cert-dir", aCertificate},
		},
		"a directory that only the code knows": {
			input: []step{noCertManager, replace("        - --webhook-cert-path=/tmp/k8s-webhook-server/serving-certs\n", ""), replace("/tmp/k8s-webhook-server/serving-certs", "/certs")},
			has:   list{"mountPath: /certs", env("SOURCE", "self-signed")}, note: "remove the volume",
		},
		"cert-controller's empty Secret is taken over": {
			input: []step{noCertManager, add(object("v1", "Secret", "webhook-server-cert", ""))},
			has:   list{env("SECRET", "webhook-server-cert"), "kind: Secret"}, lacks: list{theMount},
		},
		"a fixed pair and bundle go": {
			input: []step{noCertManager, replace("Cg==", fixedBundle), add(fixedPair(t, ""))},
			flags: "--remove-ca-bundles", lacks: list{"kind: Secret", "caBundle:", "_SECRET"},
		},
		"cert-manager has the default Secret": {input: []step{replace("webhook-server-cert", "webhook-cert")}, has: list{env("SECRET", "webhook-hookcert")}, lacks: list{aCertificate}},
		"Service CA goes":                     {input: serviceCA, lacks: list{"beta.openshift.io"}},
		"Service CA is the source":            {input: serviceCA, flags: "source=service-ca source-secret=webhook-server-cert", has: list{"serving-cert-secret-name"}, lacks: list{"inject-cabundle", theMount}},
		"files with no known root":            {input: serviceCA, flags: "source=files", has: list{"serving-cert-secret-name", "inject-cabundle", theMount}, note: "ca.crt"},
		"the source files":                    {flags: "source=files", has: list{theMount, "--webhook-cert-path", aCertificate, anIssuer}, lacks: list{"inject-ca-from", "- secrets"}},
		"the source secret":                   {flags: "source=secret source-secret=webhook-server-cert", has: list{aCertificate, anIssuer}, lacks: list{theMount, "inject-ca-from"}},
		"the source cert-manager":             {flags: "source=cert-manager source-secret=new issuer=Issuer/selfsigned", has: list{anIssuer, "- certificates"}, lacks: list{aCertificate}},
		"no targets":                          {flags: "source=files targets=none", has: list{"inject-ca-from"}, lacks: list{"- validatingwebhookconfigurations"}},
		"wrong arguments are corrected and choices kept": {
			input: []step{args("--webhook-cert-bootstrap=false", "--webhook-cert-service", "typo", "-webhook-cert-targets=validating/shop", "--webhook-cert-source=ca", "--webhook-cert-source-secret=company")},
			has:   list{env("BOOTSTRAP", `"true"`), env("SERVICE", "webhook"), env("TARGETS", allTargets), "--webhook-cert-source=ca", "- company"}, lacks: list{"typo", "=false"},
		},
		"a bare kind stays": {input: []step{args("--webhook-cert-targets=validating")}, has: list{env("TARGETS", "crd/carts.example.com,validating")}},
		"a new source drops the old one's settings": {
			input: []step{args("--webhook-cert-source=cert-manager", "--webhook-cert-source-secret=former"), inContainer("env: [{name: WEBHOOK_CERT_ISSUER, value: Issuer/former}]")},
			flags: "source=self-signed", has: list{env("SOURCE", "self-signed")}, lacks: list{"former", "--webhook-cert"},
		},
		"an installation that serves a mounted pair": {input: []step{args("--webhook-cert-bootstrap")}, has: list{theMount, aCertificate}, note: "to replace that pair"},
		"another POD_NAMESPACE":                      {input: []step{inContainer("env: [{name: POD_NAMESPACE, value: other}]")}, has: list{env("NAMESPACE", "shop")}},
		"a flag overrides a ConfigMap": {
			input: []step{inContainer("env: [{name: WEBHOOK_CERT_SOURCE, valueFrom: {configMapKeyRef: {name: c, key: k}}}]")},
			flags: "source=self-signed", lacks: list{"valueFrom"},
		},
		"a short grace period":  {input: []step{replace("Seconds: 10", "Seconds: 0")}, has: list{"Seconds: 8"}},
		"a long drain":          {flags: "webhook-shutdown-delay=40s", has: list{"Seconds: 45"}},
		"no readiness probe":    {input: []step{replace("readinessProbe", "livenessProbe")}, note: "no readiness probe"},
		"two Services, one pod": {input: []step{add(service("api", "shop"), apiService("api", ""))}, flags: "extra-names=10.0.0.7", has: list{env("SERVICE", "webhook"), env("EXTRA_NAMES", "10.0.0.7,api.shop.svc"), "apiservice/v1.example.com"}},
		"two servers share a target": {
			input: []step{second, entry("service: {name: second, namespace: shop}")},
			has:   list{env("SERVICE", "second"), env("TARGETS", "validating/shop"), "other-hookcert.shop", "manager-hookcert.shop"}, lacks: list{"cert-manager.io"},
			flags: bothServers + " --allow-default-account",
		},
		"an APIService that verifies nothing": {input: []step{add(apiService("absent", ", insecureSkipTLSVerify: true"))}, lacks: list{"apiservice/"}, note: "insecureSkipTLSVerify"},
		"an entry with a URL":                 {input: []step{unannotated, entry("url: 'https://example.com', caBundle: " + fixedBundle)}, has: list{fixedBundle}, note: "by URL"},
		"permissions that are there": {
			input: []step{add(
				object("rbac.authorization.k8s.io/v1", "ClusterRole", "all", "rules: [{apiGroups: ['*'], resources: ['*'], verbs: ['*']}]"),
				object("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "all", "roleRef: {kind: ClusterRole, name: all}\nsubjects: [{kind: ServiceAccount, name: manager, namespace: shop}]"),
			)},
			lacks: list{"name: manager-hookcert namespace", "manager-hookcert.shop", "- validatingwebhookconfigurations"}, note: "policy does not cover it",
		},
		"the policy is for the account, its Service and its objects": {
			has: list{`username in ["system:serviceaccount:shop:manager"]`, `["webhook.shop.svc"]`, "- CREATE resourceNames: - webhook-cert", "policyName: manager-hookcert-policy.shop"},
		},
		"a metrics certificate stays unasked": {input: metrics, has: list{"/metrics-certs", anIssuer}, note: "pass --metrics"},
		"a metrics certificate goes": {
			input: metrics, flags: "--metrics", lacks: list{"cert-manager.io", "metrics-cert", "metrics-tls", "keySecret"},
			has: list{env("TARGETS", "configmap/webhook-roots,"+allTargets), "ca: configMap: key: ca.crt name: webhook-roots serverName: webhook.shop.svc", "- configmaps"},
		},
		"the operator creates its webhook configurations": {
			input: []step{drop("ValidatingWebhookConfiguration", "CustomResourceDefinition")}, flags: "--service=webhook targets=validating/made",
			has: list{env("SERVICE", "webhook"), env("TARGETS", "validating/made"), "- made"}, lacks: list{"cert-manager.io", theMount},
		},
		"a rollout with a gap":              {input: []step{replace("spec:\n  selector:\n    matchLabels", "spec:\n  strategy: {type: Recreate}\n  selector:\n    matchLabels")}, note: "Recreate"},
		"no policy":                         {flags: "--policy=false", lacks: list{"AdmissionPolicy"}},
		"an annotation with no value stays": {input: []step{replace(annotation, annotation+"\n    other:")}, has: list{"other: null"}, lacks: list{"cert-manager.io"}},
		"a hostile name":                    {input: []step{replace("serviceAccountName: manager", `serviceAccountName: "x\n---\nkind: Pod\e[2J"`)}, lacks: list{"\x1b", "--- kind"}},
	} {
		t.Run(name, func(t *testing.T) {
			out, result, err := run(t, scaffold(t, c.input...), c.flags)
			must(t, err)
			flat := strings.Join(strings.Fields(out), " ")
			for _, want := range c.has {
				if !strings.Contains(flat, want) {
					t.Errorf("the output lacks %q", want)
				}
			}
			for _, unwanted := range c.lacks {
				if strings.Contains(flat, unwanted) {
					t.Errorf("the output has %q", unwanted)
				}
			}
			if notes := strings.Join(result.Notes, "\n"); !strings.Contains(notes, c.note) {
				t.Errorf("the notes lack %q:\n%s", c.note, notes)
			}
			for _, flags := range []string{c.flags, strings.Join(regexp.MustCompile(`--(service|policy)=\S+|targets=validating/made`).FindAllString(c.flags, -1), " ")} {
				again, result, err := run(t, out, flags)
				must(t, err)
				if again != out || len(result.Changes) > 0 {
					t.Errorf("a second run with the flags %q changes %q", flags, result.Changes)
				}
			}
			if t.Failed() {
				t.Log(strings.Join(result.Changes, "\n"))
			}
		})
	}
}

func TestTheRolesAreExactlyThePermissionsAndFollowTheSource(t *testing.T) {
	text := scaffold(t)
	for _, c := range []struct {
		flags   string
		options bootstrap.Options
	}{
		{"", bootstrap.Options{}},
		{"source=ca source-secret=company", bootstrap.Options{Source: "ca", SourceSecret: "company"}},
	} {
		out, _, err := run(t, text, c.flags)
		must(t, err)
		file, err := manifest.Read("out.yaml", strings.NewReader(out))
		must(t, err)
		text = out
		c.options.Service, c.options.Targets = "webhook", strings.Split(allTargets, ",")
		want, err := bootstrap.Permissions(c.options)
		must(t, err)
		want.Cluster = append(want.Cluster, tlspolicy.Object.Rule("list", "watch"))
		var kinds []string
		rules := map[string][]rbacv1.PolicyRule{}
		for _, o := range file.Objects() {
			var role rbacv1.Role
			must(t, o.Decode(&role))
			kinds, rules[o.Kind] = append(kinds, o.Kind), role.Rules
		}
		if got := (bootstrap.Rules{Cluster: rules["ClusterRole"], Namespaced: rules["Role"]}); !reflect.DeepEqual(got, want) {
			t.Errorf("with %q the rules are %v, want %v", c.flags, got, want)
		}
		const order = "Namespace CustomResourceDefinition ServiceAccount Service ClusterRole ClusterRoleBinding Role RoleBinding ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding Deployment ValidatingWebhookConfiguration"
		if got := strings.Join(kinds, " "); got != order {
			t.Errorf("with %q the objects are %s", c.flags, got)
		}
	}
}

func TestAmbiguousInputIsRefusedWithItsCause(t *testing.T) {
	second := add(service("second", "other"), deployment("other", "other"), apiService("second", ""))
	for want, c := range map[string]struct {
		input []step
		flags string
	}{
		"has no webhook":                       {input: []step{drop("CustomResourceDefinition", "ValidatingWebhookConfiguration")}},
		"Service shop/webhook, which is not":   {input: []step{drop("Service")}},
		"several webhook servers":              {input: []step{second}},
		"--service=typo is not":                {flags: "--service=typo"},
		"--allow-default-account":              {input: []step{replace("serviceAccountName: manager", "hostname: a")}},
		"--remove-ca-bundles":                  {input: []step{replace("Cg==", fixedBundle)}},
		"add crd/NAME for each CRD":            {input: []step{drop("CustomResourceDefinition")}},
		"removes no Secret":                    {input: []step{add(object("v1", "Secret", "ca", ""))}, flags: "--remove=Secret/ca"},
		"--remove=Job/patch":                   {input: []step{add(object("batch/v1", "Job", "patch", "spec: {template: {spec: {containers: [{image: kube-webhook-certgen, args: [--webhook-name=shop]}]}}}"))}},
		"has no selector":                      {input: []step{replace("  selector: {app: shop}\n", "")}},
		"selects no Deployment":                {input: []step{drop("Deployment")}},
		"selects several workloads":            {input: []step{add(deployment("twin", "shop"))}},
		"has no port 443":                      {input: []step{replace("port: 443", "port: 444")}},
		"which no container of":                {input: []step{replace("targetPort: 9443", "targetPort: 1"), inPod("- {name: sidecar}")}},
		"split it in two":                      {input: []step{entry("url: 'https://example.com'")}},
		"inside a shell command":               {input: []step{args("sh", "-c", "exec /manager --webhook-cert-source=ca")}},
		"from another object":                  {input: []step{inContainer("env: [{name: WEBHOOK_CERT_SOURCE, valueFrom: {configMapKeyRef: {name: c, key: k}}}]")}},
		"from ConfigMap shop/c":                {input: []step{inContainer("envFrom: [{prefix: WEBHOOK_, configMapRef: {name: c}}]"), add(object("v1", "ConfigMap", "c", "data: {CERT_SOURCE: ca}"))}},
		"Deployment shop/manager has automo":   {input: []step{inPod("automountServiceAccountToken: false")}},
		"ServiceAccount shop/manager has auto": {input: []step{replace("kind: ServiceAccount", "kind: ServiceAccount\nautomountServiceAccountToken: false")}},
		"a name that Kubernetes refuses":       {input: []step{replace("name: carts.example.com\nspec", "name: a,crd\nspec")}},
		"it has no containers[0]":              {input: []step{replace("containers:", "Containers:")}},
		"cannot apply to both":                 {input: []step{second}, flags: bothServers + " service=webhook"},
		"would both keep their certificate":    {input: []step{second}, flags: bothServers + " secret=one"},
		"is not a Service through which":       {flags: "service=typo"},
		"is not the namespace of":              {flags: "namespace=other"},
		"leaves out CustomResourceDefinition":  {flags: "targets=validating"},
		"would turn off":                       {flags: "bootstrap=false"},
		"Certificate shop/serving-cert fills":  {flags: "secret=webhook-server-cert"},
		"(WEBHOOK_CERT_SOURCE_SECRET): requir": {flags: "source=ca"},
		"(WEBHOOK_TLS_MIN_VERSION)":            {flags: "webhook-tls-min-version=1"},
	} {
		t.Run(want, func(t *testing.T) {
			if _, _, err := run(t, scaffold(t, c.input...), c.flags); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v", err)
			}
		})
	}
}

// BenchmarkOperators shows that the time is in proportion to the number of operators in the input.
func BenchmarkOperators(b *testing.B) {
	raw, err := os.ReadFile("testdata/scaffold.yaml")
	if err != nil {
		b.Fatal(err)
	}
	for _, n := range []int{10, 100, 1000} {
		var text strings.Builder
		for i := range n {
			fmt.Fprintln(&text, strings.NewReplacer("shop", fmt.Sprint("shop", i), "carts", fmt.Sprint("carts", i)).Replace(string(raw)), "\n---")
		}
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for b.Loop() {
				file, err := manifest.Read("in.yaml", strings.NewReader(text.String()))
				if err == nil {
					_, err = inject.Run(file, inject.Settings{Services: []string{"webhook"}})
				}
				if err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
