package kubebuilder

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const namesFile = componentDir + "/names.yaml"

var (
	secretNameField = regexp.MustCompile(`(?m)^[^#\n]*\bsecretName"?: *["']?([^\s"',]+)`)
	// secretNamePath matches a replacement or a JSON patch that sets a Certificate's secretName.
	secretNamePath = regexp.MustCompile(`(?m)^[^#\n]*(spec\.secretName|/spec/secretName)`)
	// lastPlaceholder matches a value up to its last character that no name can have, as in $(VAR), ${VAR} or SERVICE_NAME.
	lastPlaceholder = regexp.MustCompile(`^.*[^a-z0-9.-]`)
)

// selectSecretNames chooses names that no Certificate has as spec.secretName, for hookcert's own Secret and for
// the admin's. cert-manager's Secret outlives its Certificate, and hookcert would never renew it.
// This must run before the Certificates are removed.
func (p *project) selectSecretNames() {
	alternative := p.service + "-hookcert"
	p.secret = p.selectSecretName(p.service+"-cert", alternative)
	p.sourceSecret = p.selectSecretName(p.service+"-ca", p.service+"-hookcert-ca")
	if p.secret != alternative {
		task := fmt.Sprintf("In %s, rename the Secret %s to %s, and run init again. These files may have its name as a secretName", namesFile, p.secret, alternative)
		p.leave(task, p.findSecretUsers(p.secret))
	}
}

// selectSecretName returns alternative if preferred may be in use. It keeps the name that an earlier
// run has written, because the pods of a deployed project would otherwise change their CA.
func (p *project) selectSecretName(preferred, alternative string) string {
	for _, name := range []string{preferred, alternative} {
		if strings.Contains(p.tree.Read(namesFile), "name: "+name+"\n") {
			return name
		}
	}
	if len(p.findSecretUsers(preferred))+len(p.filesMatching(secretNamePath)) > 0 {
		return alternative
	}
	return preferred
}

// findSecretUsers returns the files under config with a secretName that may render as name.
func (p *project) findSecretUsers(name string) []string {
	return slices.DeleteFunc(p.filesMatching(secretNameField), func(file string) bool {
		matches := secretNameField.FindAllStringSubmatch(p.tree.Read(file), -1)
		return !slices.ContainsFunc(matches, func(match []string) bool { return mayRenderAs(match[1], name) })
	})
}

// mayRenderAs reports whether the value of a secretName field may equal name after kustomize has added a
// prefix or a suffix to name, and has substituted the placeholders in value.
func mayRenderAs(value, name string) bool {
	value = strings.TrimRight(value, "}]") // These may close a flow collection.
	placeholder := lastPlaceholder.FindString(value)
	return strings.Contains(value+"-", name+"-") || placeholder != "" && strings.HasSuffix(name, value[len(placeholder):])
}
