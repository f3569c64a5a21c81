package inject

import (
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/manifest"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/policy"
	"github.com/hookcert/hookcert/internal/resource"
)

func (in *injector) isInUse(ref resource.Ref, except ...resource.Ref) bool {
	_, found := in.findUser(ref, except...)
	return found
}

// findUser returns an object that refers to a Secret, an Issuer or a Certificate.
func (in *injector) findUser(ref resource.Ref, except ...resource.Ref) (user resource.Ref, found bool) {
	word := strings.ToLower(ref.Kind)
	if ref.Type == resource.Certificates {
		word = injectFromCertificate
	}
	byName, byNamespaceAndName := newReference(ref.Name, word), newReference(ref.Namespace+"/"+ref.Name, word)
	for _, o := range in.mentioning(ref) {
		r := byName
		if o.Namespace != "" && o.Namespace != ref.Namespace {
			r = byNamespaceAndName
		}
		user = o.Ref(in.Namespace)
		if user == ref || !in.has(user) || slices.Contains(except, user) {
			continue
		}
		object, err := o.Unstructured()
		if err != nil {
			in.fail(err)
			continue
		}
		// This annotation is a copy of the object as it once was.
		delete(annotationsOf(object), corev1.LastAppliedConfigAnnotation)
		searched := object.Object
		if slices.Contains(model.TargetTypes, user.Type) {
			// A target refers to other objects only in its annotations, and not in a CRD's schema.
			searched, r = annotationsOf(object), byNamespaceAndName
		}
		if r.isIn(searched, "", "") {
			return user, true
		}
	}
	return resource.Ref{}, false
}

// mention is a name in the text of an object, with the namespace that it stands for there.
type mention struct{ namespace, name string }

// mentioning returns the objects that may refer to ref. One pass over the input
// serves every such question, so that the time is in proportion to the input.
func (in *injector) mentioning(ref resource.Ref) []*manifest.Object {
	if in.mentions == nil {
		in.indexMentions()
	}
	return slices.Concat(in.mentions[mention{ref.Namespace, ref.Name}], in.mentions[mention{"", ref.Name}])
}

func (in *injector) indexMentions() {
	wanted := map[string]bool{}
	for ref := range in.objects {
		wanted[ref.Name] = true
	}
	for _, c := range in.suppliers.certificates {
		wanted[c.secret.Name] = true
	}
	for _, service := range in.suppliers.services {
		wanted[service.secret.Name] = true
	}
	in.mentions = map[mention][]*manifest.Object{}
	for _, o := range in.file.Objects() {
		kind, found, previous := o.Ref(in.Namespace).Type, map[mention]bool{}, ""
		if slices.Contains(model.RBACTypes, kind) || kind == policy.Policies {
			continue
		}
		for word := range o.Words() {
			// The word before may be a namespace, as in namespace/name. A target has no other way to name an object.
			if wanted[word] {
				found[mention{previous, word}] = true
			}
			if wanted[word] && !slices.Contains(model.TargetTypes, kind) {
				found[mention{o.Namespace, word}] = true
			}
			previous = word
		}
		for m := range found {
			in.mentions[m] = append(in.mentions[m], o)
		}
	}
}

// reference finds where an object is named. Any field, argument or line of a ConfigMap
// can name one, and a chart often gives one name to objects of many types. So the name
// counts only beside a word for the type, as in secretName, issuerRef.name or --tls-secret.
type reference struct {
	name, word string
	// pattern matches name where it is not part of a longer name.
	pattern *regexp.Regexp
}

func newReference(name, word string) reference {
	return reference{name: name, word: word, pattern: regexp.MustCompile(`(^|[^\w.-])` + regexp.QuoteMeta(name) + `($|[^\w.-])`)}
}

// labelKeys gives the key that says what another key's value is. A variable says
// that of its value in its name, and a typed reference says it of its name in its kind.
var labelKeys = map[string]string{"value": "name", "name": "kind"}

// isIn searches value, which is at key in an object that is at parentKey.
func (r reference) isIn(value any, parentKey, key string) bool {
	switch value := value.(type) {
	case string:
		previous := ""
		for line := range strings.Lines(value) {
			beside := parentKey + " " + key + " " + previous
			previous = line
			if r.pattern.MatchString(line) && strings.Contains(strings.ToLower(beside+r.pattern.ReplaceAllString(line, " ")), r.word) {
				return true
			}
		}
	case []any:
		previous := ""
		for _, item := range value {
			if r.isIn(item, parentKey, key+" "+previous) {
				return true
			}
			// A flag may have its value in the next argument.
			previous, _ = item.(string)
			if flagName(previous) == "" || strings.Contains(previous, "=") {
				previous = ""
			}
		}
	case map[string]any:
		for childKey, child := range value {
			context := key
			if labelKey, ok := labelKeys[childKey]; ok {
				label, _ := value[labelKey].(string)
				context += " " + label
			}
			if r.isIn(child, context, childKey) {
				return true
			}
		}
	}
	return false
}
