// Package kubebuilder sets the sources of a kubebuilder or operator-sdk project up for hookcert.
package kubebuilder

import (
	"cmp"
	"context"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/files"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/manifest"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/internal/resource"
)

// DefaultKustomization is what make deploy builds. Every project has it.
const DefaultKustomization = "config/default/kustomization.yaml"

// project is what init knows of a project. The names are as in config/, with no namePrefix.
type project struct {
	tree *files.Tree
	// name is the project's, which the Helm plugin gives its chart and its helpers.
	name string
	// overlay is the kustomization that deploys the webhooks.
	overlay string
	// deployed is what the overlay and config/crd are built from, before any change.
	deployed inputs
	// prefix keeps the names of the cluster-wide objects apart from another operator's. It is empty if namePrefix does that.
	prefix   string
	workload *model.Workload
	// accountNamespace is the one in the ServiceAccount's manifest. kustomize renames a binding's subject only if that has the same.
	accountNamespace string
	service          string
	targets          []resource.Ref
	// secret and sourceSecret are the names of hookcert's own Secret and of the one that an admin may create.
	secret, sourceSecret string
	// left is what the user has to do.
	left []string
}

// SetUp plans the changes to the project in tree, and returns what is left for the user
// to do. version is that of the library to require, or "" for the latest.
func SetUp(ctx context.Context, tree *files.Tree, version string) (left []string) {
	p := &project{tree: tree}
	for _, step := range []func(){
		p.findNames, p.findOverlay, p.findTargets, p.selectSecretNames, p.removeCertManager, p.addComponent, p.editMain,
		p.updateGoVersions, func() { p.requireLibrary(ctx, version) },
	} {
		if tree.Err() == nil {
			step()
		}
	}
	return p.left
}

// objectsIn returns the objects in one file. It leaves out a file that is missing or is no manifest, such as a JSON patch.
func (p *project) objectsIn(name string) []*manifest.Object { return p.parse(name, p.tree.Read(name)) }

func (p *project) parse(name, text string) []*manifest.Object {
	if !regexp.MustCompile(`(?m)^kind:`).MatchString(text) || !regexp.MustCompile(`(?m)^apiVersion:`).MatchString(text) {
		return nil
	}
	file, err := manifest.Read(name, strings.NewReader(text))
	if err != nil {
		p.tree.Failf("%w", err)
		return nil
	}
	return file.Objects()
}

func (p *project) objectsUnder(dir string) (objects []*manifest.Object) {
	for _, name := range p.tree.List(dir, ".yaml", ".yml") {
		objects = append(objects, p.objectsIn(name)...)
	}
	return objects
}

func (p *project) findNames() {
	var config struct{ ProjectName string }
	if err := yaml.Unmarshal([]byte(p.tree.Read("PROJECT")), &config); err != nil {
		p.tree.Failf("PROJECT: %w", err)
	}
	p.name = config.ProjectName

	service := p.findService()
	p.service, p.workload = service.Name, p.findWorkload(service)
	if p.tree.Err() != nil {
		return
	}
	p.checkNames(cmp.Or(p.name, "none"), p.service, p.workload.Ref.Name, p.workload.ServiceAccount(), p.container())
	for _, o := range p.objectsUnder("config/rbac") {
		if o.Kind == "ServiceAccount" && o.Name == p.workload.ServiceAccount() {
			p.accountNamespace = o.Namespace
		}
	}
	p.checkNames(cmp.Or(p.accountNamespace, "none"))
	container := model.Config{Container: model.Container(&p.workload.Pod.Spec, p.container())}
	if container.Certs.Enabled = true; container.ProbeFault() != "" {
		p.left = append(p.left, "In config/manager, the container "+container.ProbeFault()+".")
	}
}

// generatedService is the Service that controller-gen has every webhook call.
const generatedService = "webhook-service"

// findService returns the Service that the webhooks call.
func (p *project) findService() (found corev1.Service) {
	several := false
	for _, o := range p.objectsUnder("config/webhook") {
		var service corev1.Service
		if o.Kind != resource.Services.Kind || o.Name == found.Name || o.Decode(&service) != nil {
			continue
		}
		if several = found.Name != ""; !several || o.Name == generatedService {
			found = service
		}
	}
	switch {
	case found.Name == "":
		p.tree.Failf("config/webhook has no Service, so the project has no webhook yet; run kubebuilder create webhook first")
	case several && found.Name != generatedService:
		p.tree.Failf("config/webhook has several Services, and none is named %s; move the ones that serve no webhook to another directory", generatedService)
	}
	return found
}

// findWorkload returns the only Deployment, or else the one that service selects.
func (p *project) findWorkload(service corev1.Service) *model.Workload {
	deployments := map[string]*model.Workload{}
	for _, o := range p.objectsUnder("config/manager") {
		var deployment struct {
			Spec struct{ Template corev1.PodTemplateSpec }
		}
		// The same name again is a patch, which names no account.
		if first := deployments[o.Name]; o.Kind == model.Deployments.Kind && o.Decode(&deployment) == nil && (first == nil || first.Pod.Spec.ServiceAccountName == "") {
			deployments[o.Name] = &model.Workload{Ref: model.Deployments.Named(o.Namespace, o.Name), Pod: deployment.Spec.Template}
		}
	}
	found := slices.Collect(maps.Values(deployments))
	if len(found) > 1 {
		selector := labels.SelectorFromSet(service.Spec.Selector)
		if found = slices.DeleteFunc(found, func(w *model.Workload) bool { return !selector.Matches(labels.Set(w.Pod.Labels)) }); len(found) != 1 {
			p.tree.Failf("the Service %q selects %d of the %d Deployments in config/manager; have it select only the one that serves the webhooks", service.Name, len(found), len(deployments))
		}
	}
	if len(found) == 0 || found[0].Pod.Spec.ServiceAccountName == "" || len(found[0].Pod.Spec.Containers) == 0 {
		p.tree.Failf("config/manager has no Deployment with a serviceAccountName for the webhooks; for a project of another layout, use inject on its rendered manifests")
		return nil
	}
	return found[0]
}

// findOverlay finds the kustomization that uses config/webhook. Some projects keep that apart from config/default.
func (p *project) findOverlay() {
	for _, name := range append([]string{DefaultKustomization}, p.tree.List("config", "/kustomization.yaml")...) {
		if path.Dir(path.Dir(name)) != "config" {
			continue
		}
		k, err := p.readKustomization(name)
		if err != nil {
			p.tree.Failf("%s: %w", name, err)
		}
		if k.uses("config/webhook") {
			if p.overlay = name; k.NamePrefix == "" {
				p.prefix = p.workload.Ref.Name + "-"
			}
			p.deployed = p.inputsOf(path.Dir(name), "config/crd")
			return
		}
	}
	p.tree.Failf("no kustomization in config/ lists ../webhook; uncomment the sections marked [WEBHOOK] in %s", DefaultKustomization)
}

// checkNames refuses what Kubernetes would, so that a name is only ever text in the files that are written.
func (p *project) checkNames(names ...string) {
	for _, name := range names {
		if len(validation.IsDNS1123Subdomain(name)) > 0 {
			p.tree.Failf("the project has the name %q, which Kubernetes refuses; use lower-case letters, digits, '-' and '.'", name)
		}
	}
}

// container returns the name of the one that runs the manager.
func (p *project) container() string {
	if model.Container(&p.workload.Pod.Spec, "manager") != nil {
		return "manager"
	}
	return p.workload.Pod.Spec.Containers[0].Name
}
