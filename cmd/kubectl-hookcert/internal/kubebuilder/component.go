package kubebuilder

import (
	"embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"text/template"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/utils/ptr"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/manifest"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/policy"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
	"github.com/hookcert/hookcert/internal/tlspolicy"
)

const (
	componentDir = "config/hookcert"
	header       = "# Written by `kubectl hookcert init`, which writes it again at each run.\n"
)

//go:embed component
var component embed.FS

// componentData is what the component's templates are given.
type componentData struct {
	Prefix                                           string
	Deployment, Container, Account, AccountNamespace string
	Service, Secret, SourceSecret, Roots             string
	// References are the objects whose names kustomize changes.
	References []reference
	// Targets is the value of the variable.
	Targets                       string
	ClusterRules, NamespacedRules []rbacv1.PolicyRule
	Policy                        string
	// GracePeriod is 0 if the pod's is long enough.
	GracePeriod int64
	// VerifiesScrapes says that the ServiceMonitor is to verify hookcert's certificate.
	VerifiesScrapes bool
}

// reference carries an object's final name to the container: kustomize and the Helm
// plugin both rename it in an annotation of the pod, from which a variable takes it.
type reference struct {
	resource.Ref
	Annotation, Variable string
}

// addComponent writes the kustomize component, and has the overlay use it.
func (p *project) addComponent() {
	data := p.componentData()
	err := fs.WalkDir(component, "component", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		file := componentDir + strings.TrimPrefix(name, "component")
		if p.tree.Has(file) && !strings.HasPrefix(p.tree.Read(file), header) {
			return fmt.Errorf("%s is not the one that init writes; move it", file)
		}
		var text strings.Builder
		text.WriteString(header)
		parsed, err := template.New(path.Base(name)).Funcs(template.FuncMap{"list": policy.Literal[[]string]}).ParseFS(component, name)
		if err == nil {
			err = parsed.Execute(&text, data)
		}
		if p.tree.Write(file, text.String()); isEmpty(text.String()) {
			p.tree.Remove(file)
		}
		return err
	})
	if err != nil {
		p.tree.Failf("%w", err)
	}
	text, err := addItem(p.tree.Read(p.overlay), "components", "../hookcert", "hookcert keeps the certificate of the webhooks and of the metrics.")
	if err == nil {
		text, err = addItem(text, "transformers", "../hookcert/transformer", "This gives hookcert's policy the names that namePrefix and namespace have made.")
	}
	if err != nil {
		p.tree.Failf("%s: %w", p.overlay, err)
	}
	p.tree.Write(p.overlay, text)
}

func (p *project) componentData() componentData {
	d := componentData{
		Prefix:     p.prefix,
		Deployment: p.workload.Ref.Name, Container: p.container(), Account: p.workload.ServiceAccount(), AccountNamespace: p.accountNamespace,
		Service: p.service, Secret: p.secret, SourceSecret: p.sourceSecret, Roots: p.service + "-roots",
		VerifiesScrapes: !p.hasOwnMetricsTLS(),
	}
	secret, roots := resource.Secrets.Named("", d.Secret), resource.ConfigMaps.Named("", d.Roots)
	d.References = []reference{
		{resource.Services.Named("", d.Service), "hookcertServiceName", "WEBHOOK_CERT_SERVICE"},
		{secret, "hookcertSecretName", "WEBHOOK_CERT_SECRET"},
		{resource.Secrets.Named("", d.SourceSecret), "hookcertSourceSecretName", "WEBHOOK_CERT_SOURCE_SECRET"},
	}
	options := bootstrap.Options{Service: d.Service, Secret: d.Secret, SourceSecret: d.SourceSecret}
	var items []string
	for _, ref := range append(slices.Clone(p.targets), roots) {
		options.Targets = append(options.Targets, target.Name(ref))
		kind := path.Dir(target.Name(ref))
		if ref.Type == target.CRD { // A CRD keeps its name.
			items = append(items, target.Name(ref))
			continue
		}
		word := strings.ToUpper(kind[:1]) + kind[1:]
		for slices.ContainsFunc(d.References, func(r reference) bool { return r.Annotation == "hookcert"+word+"Name" }) {
			word = "Other" + word
		}
		r := reference{ref, "hookcert" + word + "Name", "HOOKCERT_" + strings.ToUpper(word)}
		d.References, items = append(d.References, r), append(items, fmt.Sprintf("%s/$(%s)", kind, r.Variable))
	}
	d.Targets = strings.Join(items, ",")

	rules, err := bootstrap.Permissions(options)
	if err != nil {
		p.tree.Failf("%w", err)
	}
	d.ClusterRules, d.NamespacedRules = append(p.withChartNames(rules.Cluster), tlspolicy.Object.Rule("list", "watch")), p.withChartNames(rules.Namespaced)
	d.Policy = p.policy(append(slices.Clone(p.targets), secret))

	config := model.Config{Container: model.Container(&p.workload.Pod.Spec, d.Container)}
	if needed := config.NeededGracePeriod(); ptr.Deref(p.workload.Pod.Spec.TerminationGracePeriodSeconds, needed) < needed {
		d.GracePeriod = needed
	}
	return d
}

var proxyImage = regexp.MustCompile(`(?m)^[^#\n]*image:.*kube-rbac-proxy`)

// hasOwnMetricsTLS reports whether a sidecar serves the metrics, or the monitor verifies a certificate that is not the scaffold's.
func (p *project) hasOwnMetricsTLS() bool {
	if slices.ContainsFunc(p.deployed.files, func(name string) bool { return proxyImage.MatchString(p.tree.Read(name)) }) ||
		slices.ContainsFunc(p.deployed.patches, func(item patch) bool { return proxyImage.MatchString(item.Patch) }) {
		return true
	}
	return slices.ContainsFunc(p.objectsUnder("config/prometheus"), func(o *manifest.Object) bool {
		var monitor struct {
			Spec struct {
				Endpoints []struct{ TLSConfig map[string]json.RawMessage }
			}
		}
		if o.Kind != "ServiceMonitor" || o.Decode(&monitor) != nil || len(monitor.Spec.Endpoints) == 0 || slices.Contains(slices.Collect(o.Words()), "metrics-server-cert") {
			return false
		}
		settings := monitor.Spec.Endpoints[0].TLSConfig
		delete(settings, "insecureSkipVerify")
		return len(settings) > 0
	})
}

// chartName returns the template for the name that kubebuilder's Helm plugin gives an object. The
// plugin does not template a list of names or a CEL expression, but it keeps a template that is there.
func (p *project) chartName(name string) string {
	return fmt.Sprintf(`{{ include "%s.resourceName" (dict "suffix" %q "context" $) }}`, p.name, name)
}

func (p *project) withChartNames(rules []rbacv1.PolicyRule) []rbacv1.PolicyRule {
	for i, rule := range rules {
		for _, name := range rule.ResourceNames {
			if p.name != "" && rule.Resources[0] != target.CRD.Plural {
				rules[i].ResourceNames = append(rules[i].ResourceNames, p.chartName(name))
			}
		}
	}
	return rules
}

// policy returns the admission policy. The transformer replaces the words in capitals, by their position between single quotes.
func (p *project) policy(objects []resource.Ref) string {
	users, hosts := `'system:serviceaccount:' + 'NAMESPACE' + ':' + 'ACCOUNT'`, `'SERVICE' + '.' + 'NAMESPACE' + '.svc'`
	if p.name != "" {
		users += fmt.Sprintf(`, 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "%s.serviceAccountName" . }}'`, p.name)
		hosts += fmt.Sprintf(`, '%s.{{ .Release.Namespace }}.svc'`, p.chartName(p.service))
		for _, ref := range objects {
			if ref.Type != target.CRD {
				objects = append(objects, ref.Named("", p.chartName(ref.Name)))
			}
		}
	}
	return policy.Manifest{Policy: p.prefix + "hookcert-policy", Binding: p.prefix + "hookcert-policy-binding", Users: "[" + users + "]", Hosts: "[" + hosts + "]", Rules: policy.Rules(objects)}.YAML()
}
