//go:build adoption

// Package adoption runs kubectl hookcert init on projects that kubebuilder and operator-sdk scaffold. See make
// adoption-check.
package adoption

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator/plugin"
)

// project is a scaffolded project in a git repository.
type project struct {
	*testing.T
	dir string
}

// runScript runs script in p.dir, with the installed binaries and the plugin on the PATH, and returns its standard
// output.
func (p project) runScript(script string) string {
	p.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(p.Context(), "bash", "-euo", "pipefail", "-c", script)
	cmd.Dir = p.dir
	cmd.Stderr = &stderr
	path := []string{
		filepath.Dir(plugin.BuildBinary(p)), filepath.Dir(process.FindBinary(p, "kubebuilder")), os.Getenv("PATH"),
	}
	cmd.Env = append(os.Environ(), "PATH="+strings.Join(path, ":"), "MAKEFLAGS=")
	out, err := cmd.Output()
	if err != nil {
		p.Fatalf("%s: %v\n%s%s", script, err, out, stderr.String())
	}
	return string(out)
}

const commitScript = "git add -A && git -c user.name=test -c user.email=test@example.com commit -q --allow-empty -m step"

// scaffoldProject creates the manual's project with tool, without its conversion webhook, and replaces the
// hookcert module with the work tree.
func scaffoldProject(t *testing.T, tool string) project {
	p := project{t, filepath.Join(t.TempDir(), "guestbook")}
	scope.Must(t, os.Mkdir(p.dir, 0o755))
	p.runScript(fmt.Sprintf(`
		%[1]s init --domain example.com --repo example.com/guestbook
		%[1]s create api --group web --version v1 --kind Guestbook --resource --controller --make=false
		%[1]s create webhook --group web --version v1 --kind Guestbook --defaulting --programmatic-validation --make=false
		go mod edit -replace github.com/hookcert/hookcert=%[2]q
		git init -q && %[3]s`, tool, process.RepositoryRoot(t), commitScript))
	return p
}

// adopt runs init, adds a conversion webhook, and runs init again.
func (p project) runInit(tool string) {
	// The library's minimum is a patch release of v0.32, so init does not upgrade a later minor version.
	listVersionsScript := "go list -m sigs.k8s.io/controller-runtime k8s.io/client-go"
	before := p.runScript(listVersionsScript)
	diff := p.runScript("kubectl-hookcert init --dry-run")
	if changed := p.runScript("git status --porcelain"); changed != "" ||
		!strings.Contains(diff, "+\thookcertOptions.BindFlags(flag.CommandLine)\n") {
		p.Errorf(
			"expected init --dry-run to print the diff and modify no file; it modified %q and printed:\n%s", changed,
			diff,
		)
	}
	p.runScript("kubectl-hookcert init --dry-run | git apply --check && kubectl-hookcert init && " + commitScript)
	if changed := p.runScript("kubectl-hookcert init && git status --porcelain"); changed != "" {
		p.Errorf("the second run of init modified %s", changed)
	}
	if after := p.runScript(listVersionsScript); after != before {
		p.Errorf("init changed the module versions from\n%sto\n%s", before, after)
	}
	goVersion := p.runScript("go list -m -f '{{.GoVersion}}' | cut -d. -f1,2")
	builderImage := p.runScript("grep -v '^#' Dockerfile | grep -o 'golang:[0-9.]*'")
	if builderImage != "golang:"+goVersion {
		p.Errorf("go.mod requires Go %sbut the Dockerfile uses %s", goVersion, builderImage)
	}

	p.runScript(tool + ` create api --group web --version v1 --kind Entry --resource --controller=false --make=false
		` + tool + ` create api --group web --version v2 --kind Entry --resource --controller=false --make=false
		` + tool + ` create webhook --group web --version v1 --kind Entry --conversion --spoke v2 --make=false
		kubectl-hookcert init
		sed -i 's|^#- ../prometheus|- ../prometheus|' config/default/kustomization.yaml
		make build build-installer`)
	p.expectValidManifests(p.runScript("cat dist/install.yaml"), "guestbook-system", "guestbook")
}

// expectValidManifests verifies manifests, whose objects are in namespace and have names that start with prefix.
func (p project) expectValidManifests(manifests, namespace, prefix string) {
	p.Helper()
	check := plugin.New(p, "--namespace="+namespace)
	check.Stdin = manifests
	check.Run("check", "-f", "-").Expect(
		0, "hookcert, self-signed", "CustomResourceDefinition entries.web.example.com",
		"1 Service: 0 errors, 0 warnings.",
	)

	text := strings.NewReplacer("'' + ''", "", "' + '", "", "''", "'").Replace(
		strings.Join(strings.Fields(manifests), " "),
	)
	found := regexp.MustCompile(`cert-manager\.io|insecureSkipVerify: true|webhook-server-cert`).FindString(text)
	if found != "" {
		p.Errorf("the manifests still contain %s", found)
	}
	host := prefix + "-webhook-service." + namespace + ".svc"
	policy := regexp.MustCompile(`kind: ValidatingAdmissionPolicy .*?name: annotations`).FindString(text)
	for _, expected := range []string{
		"'" + host + "'", "'system:serviceaccount:" + namespace + ":" + prefix + "-controller-manager'",
		prefix + "-validating-webhook-configuration",
	} {
		if !strings.Contains(policy, expected) {
			p.Errorf("the policy does not contain %s:\n%s", expected, policy)
		}
	}
	if !strings.Contains(text, "serverName: "+host) ||
		!regexp.MustCompile(`configMap: key: ca.crt name: `+prefix+`-webhook-service-roots`).MatchString(text) {
		p.Errorf(
			"the ServiceMonitor does not verify %s:\n%s", host,
			regexp.MustCompile(`kind: ServiceMonitor .{0,900}`).FindString(text),
		)
	}
}

func TestInit_KubebuilderProject(t *testing.T) {
	p := scaffoldProject(t, "kubebuilder")
	p.runInit("kubebuilder")

	p.runScript("kubebuilder edit --plugins=helm/v2-alpha")
	for release, namespace := range map[string]string{"blue": "one", "green": "two"} {
		p.expectValidManifests(
			p.runScript("helm template "+release+" dist/chart --set prometheus.enabled=true --namespace "+namespace),
			namespace, release+"-guestbook",
		)
	}

	p.runScript("sed -i 's/^namePrefix: .*/namePrefix: other-/; s/^namespace: .*/namespace: elsewhere/' config/default/kustomization.yaml")
	p.expectValidManifests(p.runScript("bin/kustomize build config/default"), "elsewhere", "other")
}

func TestInit_OperatorSDKProject(t *testing.T) {
	p := scaffoldProject(t, "operator-sdk")
	// The scaffold instructs a project with webhooks to uncomment this patch.
	p.runScript(
		"sed -i '/^#patches:/,$s/^#//' config/manifests/kustomization.yaml && ! git diff --quiet && " + commitScript,
	)
	p.runInit("operator-sdk")

	p.runScript("operator-sdk generate kustomize manifests --quiet --interactive=false")
	for _, flags := range []string{"", "--olm=v1 -n guestbook-system", "--keep-webhook-definitions"} {
		p.runScript(
			"make bundle OPERATOR_SDK=$(command -v operator-sdk) && kubectl-hookcert bundle bundle " + flags + " && operator-sdk bundle validate ./bundle",
		)
		bundle := p.runScript("cat bundle/manifests/*")
		if strings.Contains(bundle, "WEBHOOK_CERT_REGISTER") == strings.Contains(bundle, "webhookdefinitions") ||
			strings.Contains(bundle, "{{") || strings.Contains(bundle, "kind: ServiceMonitor") {
			t.Errorf(
				"with flags %q, expected exactly one of WEBHOOK_CERT_REGISTER and webhookdefinitions, no template and no ServiceMonitor:\n%s",
				flags, bundle,
			)
		}
	}
}
