// Package inject sets rendered manifests up for hookcert. It does no I/O.
package inject

import (
	"errors"
	"fmt"
	"slices"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/manifest"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/internal/resource"
)

// Settings are what the user has chosen.
type Settings struct {
	// Namespace is for the objects that name none.
	Namespace string
	// Flags holds the text of each of the library's flags that the user set, by
	// name. An empty text takes the setting out of the container.
	Flags map[string]string
	// Services are those whose servers are set up. They may be left out if the input has only one server.
	Services []string
	// Remove names objects, each as Kind/name, that are to go although inject cannot prove that nothing needs them.
	Remove []string
	// RemoveBundles allows a fixed caBundle to be removed, and DefaultAccount allows rights for the ServiceAccount default.
	RemoveBundles, DefaultAccount bool
	// Metrics says that the image gives the webhook server's certificate to its metrics server.
	Metrics bool
	// NoPolicy leaves the admission policy out.
	NoPolicy bool
}

// Result is the outcome of [Run].
type Result struct {
	// Changes has a line for each change.
	Changes []string
	// Notes say what was left alone and why, and what remains for the user to do.
	Notes []string
}

// injector holds the state of one run.
type injector struct {
	Settings
	Result
	file *manifest.File
	// objects has the file's objects by their references. An input may hold several copies of an object, which are equal.
	objects map[resource.Ref][]*manifest.Object
	// input is the model of the manifests as they were given.
	input *model.Objects
	// suppliers are the objects in the input that fill a Secret.
	suppliers suppliers
	// mentions has the objects that mention each name. It is filled when it is first needed.
	mentions map[mention][]*manifest.Object
	// errs are the faults found so far. A step goes on after a fault, so that the user learns of them all.
	errs []error
}

// Run sets file up for hookcert. After an error the file is partly edited, and must not be used.
func Run(file *manifest.File, settings Settings) (*Result, error) {
	input, err := file.Model(settings.Namespace)
	if err != nil {
		return nil, err
	}
	in := &injector{Settings: settings, file: file, objects: map[resource.Ref][]*manifest.Object{}, input: input}
	for _, o := range file.Objects() {
		ref := o.Ref(in.Namespace)
		in.objects[ref] = append(in.objects[ref], o)
	}
	in.suppliers = in.findSuppliers()
	var servers []*server
	steps := []func([]*server){in.checkChoices, in.configure, in.releaseTargets, in.removeSuppliers, in.grant, in.confine}
	if in.hasOnlyCRDs() {
		steps = []func([]*server){in.releaseCRDs}
	} else {
		servers = in.findServers()
	}
	for _, step := range steps {
		if len(in.errs) == 0 {
			step(servers)
		}
	}
	if len(in.errs) > 0 {
		return nil, errors.Join(in.errs...)
	}
	return &Result{Changes: withoutRepeats(in.Changes), Notes: withoutRepeats(in.Notes)}, nil
}

func (in *injector) fail(err error) { in.errs = append(in.errs, err) }

func (in *injector) failf(format string, args ...any) { in.fail(fmt.Errorf(format, args...)) }

func (in *injector) changef(format string, args ...any) {
	in.Changes = append(in.Changes, fmt.Sprintf(format, args...))
}

func (in *injector) notef(format string, args ...any) {
	in.Notes = append(in.Notes, fmt.Sprintf(format, args...))
}

// withoutRepeats returns the first of each set of equal lines.
func withoutRepeats(lines []string) (distinct []string) {
	seen := map[string]bool{}
	for _, line := range lines {
		if !seen[line] {
			distinct = append(distinct, line)
		}
		seen[line] = true
	}
	return distinct
}

// appendNew appends the items that list does not have yet.
func appendNew[T comparable](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
