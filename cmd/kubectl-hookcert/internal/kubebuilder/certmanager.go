package kubebuilder

import (
	"path"
	"regexp"
	"slices"
	"strings"

	goyaml "go.yaml.in/yaml/v3"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/manifest"
)

// These match what the scaffolds of kubebuilder v3 and v4 have for cert-manager.
var (
	certManagerPatch = regexp.MustCompile(`^(cert_metrics_manager_patch|monitor_tls_patch|webhookcainjection_patch|cainjection_in_\w+)\.yaml$`)
	// The comments must go too, because kubebuilder create webhook uncomments them.
	certManagerComment = regexp.MustCompile(`(?i)cert-?manager|WITH-CERTS|cainjection|webhook certificates|"cert" volume`)
	stillNeeded        = regexp.MustCompile(`(?m)^[^#\n]*(cert-manager\.io/|webhook-server-cert|metrics-server-cert)`)
	namesIssuer        = regexp.MustCompile(`(?m)^[^#\n]*selfsigned-issuer`)

	scaffoldsObjects = []string{"Issuer/selfsigned-issuer", "Certificate/serving-cert", "Certificate/metrics-certs"}
)

const certManagerDir = "config/certmanager"

// removeCertManager takes out what the scaffold has for cert-manager, and lists whatever else needs it.
func (p *project) removeCertManager() {
	p.removeCertificateVolume()
	onlyScaffolds := !slices.ContainsFunc(p.objectsUnder(certManagerDir), func(o *manifest.Object) bool {
		return o.Kind != "Kustomization" && !slices.Contains(scaffoldsObjects, o.Kind+"/"+o.Name)
	}) && !slices.ContainsFunc(p.filesMatching(namesIssuer), func(name string) bool { return path.Dir(name) != certManagerDir })
	// kustomize refuses a patch that has nothing left in it.
	isSpentPatch := func(name string) bool {
		return certManagerPatch.MatchString(path.Base(name)) || name == p.webhookPatch() && isEmpty(p.tree.Read(name))
	}
	for _, name := range []string{p.overlay, "config/crd/kustomization.yaml", "config/prometheus/kustomization.yaml"} {
		p.removeFrom(name, func(key string, item *goyaml.Node) bool {
			switch key {
			case "resources", "bases":
				return onlyScaffolds && path.Base(item.Value) == "certmanager"
			case "patches", "patchesStrategicMerge":
				var file struct{ Path string }
				_ = item.Decode(&file) // An item may be the path itself.
				return isSpentPatch(path.Join(path.Dir(name), item.Value+file.Path))
			case "replacements":
				return isScaffoldsReplacement(item, onlyScaffolds)
			case "vars":
				var variable struct{ Name string }
				return onlyScaffolds && item.Decode(&variable) == nil && strings.HasPrefix(variable.Name, "CERTIFICATE_")
			}
			return false
		})
	}

	p.removeUnusedFiles(func(name string) bool { return isSpentPatch(name) || onlyScaffolds && path.Dir(name) == certManagerDir })
	p.leave("These files use cert-manager or its Secrets in a way that is not the scaffold's. Take out what serves the webhooks or the metrics", p.filesMatching(stillNeeded))
}

// removeUnusedFiles removes the files that are spent, unless another kustomization still uses them.
func (p *project) removeUnusedFiles(isSpent func(name string) bool) {
	spent := slices.DeleteFunc(p.tree.List("config", ".yaml", ".yml"), func(name string) bool { return !isSpent(name) })
	unused := slices.Clone(spent)
	var users []string
	for _, name := range p.tree.List(".", kustomizationNames...) {
		k, _ := p.readKustomization(name) // One that cannot be read builds nothing today either.
		uses := func(file string) bool {
			return k.uses(file) || path.Dir(file) == certManagerDir && k.uses(certManagerDir)
		}
		if !isSpent(name) && slices.ContainsFunc(spent, uses) {
			users, unused = append(users, name), slices.DeleteFunc(unused, uses)
		}
	}
	for _, name := range unused {
		p.tree.Remove(name)
	}
	p.leave("These kustomizations still use the scaffold's files for cert-manager, which therefore stay. Take those out of them, and run init again", users)
}

// filesMatching returns the YAML files in config that have a match.
func (p *project) filesMatching(pattern *regexp.Regexp) []string {
	return slices.DeleteFunc(p.tree.List("config", ".yaml", ".yml"), func(name string) bool { return !pattern.MatchString(p.tree.Read(name)) })
}

// leave gives the user a task in some files, if there are any.
func (p *project) leave(task string, names []string) {
	if len(names) > 0 {
		p.left = append(p.left, task+":\n\n\t"+strings.Join(names, "\n\t"))
	}
}

func (p *project) removeFrom(name string, drop func(key string, item *goyaml.Node) bool) {
	if !p.tree.Has(name) {
		return
	}
	text, err := removeItems(removeComments(p.tree.Read(name), certManagerComment), drop)
	if err != nil {
		p.tree.Failf("%s: %w", name, err)
	}
	p.tree.Write(name, text)
}

// isScaffoldsReplacement reports whether a replacement only injects one of the scaffold's Certificates or, if those go, names what they are for.
func isScaffoldsReplacement(item *goyaml.Node, certificatesGo bool) bool {
	type selector struct{ Kind, Name string }
	var replacement struct {
		Source  selector
		Targets []struct{ Select selector }
	}
	if item.Decode(&replacement) != nil {
		return false
	}
	isScaffolds := func(s selector) bool {
		return s == selector{Kind: "Certificate"} && certificatesGo || slices.Contains(scaffoldsObjects, s.Kind+"/"+s.Name)
	}
	namesCertificate := false
	for _, t := range replacement.Targets {
		namesCertificate = namesCertificate || isScaffolds(t.Select)
		if !isScaffolds(t.Select) && t.Select.Kind != "ServiceMonitor" {
			return isScaffolds(replacement.Source)
		}
	}
	return isScaffolds(replacement.Source) || namesCertificate && certificatesGo
}
