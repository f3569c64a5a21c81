// Package chart adds hookcert's template to a Helm chart.
package chart

import (
	_ "embed"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/files"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/policy"
)

const templateFile = "templates/hookcert.yaml"

var (
	//go:embed template.yaml
	template string
	//go:embed values.yaml
	values string

	// valuesKey finds the key that an earlier run has chosen.
	valuesKey = regexp.MustCompile(`Its values are under "(\w+)"`)
	// A template may hold a target, a Service or a workload if it names such a kind, reads a file, or names no kind at all.
	relevantKind    = regexp.MustCompile(`(?m)WebhookConfiguration|clientConfig|APIService|\.Files\.|^kind: *"?(Service|Deployment|StatefulSet|DaemonSet|\{)"?($|[ {])`)
	anyKind         = regexp.MustCompile(`(?m)^kind:`)
	certificateKind = regexp.MustCompile(`(?m)^kind: *"?Certificate\b`)
	plainName       = regexp.MustCompile(`^[\w.-]+$`)
)

// SetUp plans the changes to the chart in tree, and returns what is left for the user to do.
func SetUp(tree *files.Tree) (left []string) {
	var chart struct{ Name string }
	if err := yaml.Unmarshal([]byte(tree.Read("Chart.yaml")), &chart); err != nil || !plainName.MatchString(chart.Name) {
		tree.Failf("Chart.yaml has no valid name; see that helm lint passes")
		return nil
	}
	var quoted []string
	included, hasCertificate := false, false
	for _, name := range tree.List("templates", ".yaml", ".yml", ".tpl") {
		text := tree.Read(name)
		if name == templateFile {
			continue
		}
		included = included || strings.Contains(text, chart.Name+".hookcert.env")
		hasCertificate = hasCertificate || certificateKind.MatchString(text)
		if !strings.HasPrefix(path.Base(name), "_") && (relevantKind.MatchString(text) || !anyKind.MatchString(text)) {
			quoted = append(quoted, strconv.Quote(strings.TrimPrefix(name, "templates/")))
		}
	}
	if len(quoted) == 0 {
		tree.Failf("%s has no template with a workload or a webhook; name the chart that deploys the operator", tree.Dir)
	}

	key, isNew := chooseValuesKey(tree)
	placeholders := []string{"$VALUES", key, "$SECRET_SUFFIX", chooseSecretSuffix(tree, hasCertificate)}
	if isNew {
		tree.Write("values.yaml", strings.TrimLeft(strings.TrimRight(tree.Read("values.yaml"), "\n")+"\n\n", "\n")+strings.NewReplacer(placeholders...).Replace(values))
	}
	confinement := policy.Manifest{
		Policy: "{{ $name }}-policy.{{ $namespace }}", Binding: "{{ $name }}-policy-binding.{{ $namespace }}",
		Users: `{{ list (printf "system:serviceaccount:%s:%s" $namespace $found.account) | toJson }}`, Hosts: "{{ toJson $hosts }}",
		Rules: "    {{- toYaml $confined | nindent 4 }}",
	}
	withLabels := regexp.MustCompile(`(?m)^metadata:\n`).ReplaceAllLiteralString(confinement.YAML(), "metadata:\n  labels: {{ toJson $found.labels }}\n")
	placeholders = append(placeholders, "$CHART", chart.Name, "$TEMPLATES", strings.Join(quoted, " "), "$POLICY\n", withLabels)
	tree.Write(templateFile, strings.NewReplacer(placeholders...).Replace(template))

	if !included {
		left = append(left, fmt.Sprintf("Add this line under env: in the container that serves the webhooks, with the indentation of its other variables:\n\n"+
			"\t{{- include %q $ | nindent 12 }}\n\n"+
			"Then turn off whatever supplies the certificate today: its volume, its Certificate or Job, and each caBundle or cert-manager.io/inject-ca-from.\n"+
			"An empty Secret for cert-controller may stay, with its volume: give its name as the value %s.secret.\n"+
			"This finds what you have missed:\n\n\thelm template NAME %s -n NAMESPACE --include-crds | kubectl hookcert check -n NAMESPACE -f -", chart.Name+".hookcert.env", key, tree.Dir))
	}
	if isNew && tree.Has("values.schema.json") {
		left = append(left, fmt.Sprintf("Allow the key %q in values.schema.json.", key))
	}
	return left
}

// chooseSecretSuffix returns what follows the Service's name in the default name of hookcert's Secret. A chart's
// Certificate often fills <service>-cert, and that Secret outlives the Certificate. A later run keeps the first run's choice.
func chooseSecretSuffix(tree *files.Tree, hasCertificate bool) string {
	if strings.Contains(tree.Read(templateFile), `(first $services) "-hookcert"`) || hasCertificate && !tree.Has(templateFile) {
		return "-hookcert"
	}
	return "-cert"
}

// chooseValuesKey returns the key in values.yaml under which hookcert's values are, and whether they have to be added.
func chooseValuesKey(tree *files.Tree) (key string, isNew bool) {
	var existing map[string]any
	if err := yaml.Unmarshal([]byte(tree.Read("values.yaml")), &existing); err != nil {
		tree.Failf("values.yaml: %w", err)
	}
	has := func(key string) bool { _, found := existing[key]; return found }
	if match := valuesKey.FindStringSubmatch(tree.Read(templateFile)); match != nil {
		return match[1], !has(match[1])
	}
	if tree.Has(templateFile) {
		tree.Failf("%s is not the one that init writes; rename it", templateFile)
	}
	keys := []string{"certificate", "hookcert"}
	i := slices.IndexFunc(keys, func(key string) bool { return !has(key) })
	if i < 0 {
		tree.Failf("values.yaml already has the keys %s, and init needs one of them; rename one", strings.Join(keys, " and "))
	}
	return keys[max(i, 0)], true
}
