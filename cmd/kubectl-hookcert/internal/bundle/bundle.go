// Package bundle turns the output of operator-sdk generate bundle into an OLM bundle that needs nothing else in the cluster.
package bundle

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/files"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/manifest"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/webhookserver"
)

// Settings are what the user has chosen.
type Settings struct {
	// OLM is "v0" or "v1".
	OLM string
	// Namespace is where the operator is installed. It is needed only for v1.
	Namespace string
	// Rendered, if not nil, has the webhook configurations with the fields that a CSV cannot hold.
	Rendered *manifest.File
	// KeepDefinitions leaves the webhooks to OLM, and KeepMonitoring keeps the objects that need the Prometheus Operator.
	KeepDefinitions, KeepMonitoring bool
}

// flags returns the settings as flags, with a digest in place of the manifests, so that two runs can be compared.
func (s Settings) flags() string {
	flags := "--olm=" + s.OLM
	if s.Namespace != "" {
		flags += " --namespace=" + s.Namespace
	}
	if s.Rendered != nil {
		text, _ := s.Rendered.YAML() // Only an edited object can fail to be written.
		flags += fmt.Sprintf(" --filename=sha256:%.6x", sha256.Sum256(text))
	}
	if s.KeepDefinitions {
		flags += " --keep-webhook-definitions"
	}
	if s.KeepMonitoring {
		flags += " --keep-monitoring"
	}
	return flags
}

const (
	// header starts each file that is added, so that a later run can replace it.
	header = "# Added by kubectl hookcert bundle. DO NOT EDIT.\n"
	// doneAnnotation records on the CSV how it has been converted.
	doneAnnotation = "hookcert.io/bundle"
)

// converter holds the state of one run.
type converter struct {
	Settings
	tree      *files.Tree
	manifests map[string]*manifest.File
	objects   []*manifest.Object

	csvObject *manifest.Object
	csv       csv
	// workload serves the webhooks, through service. Its namespace is a placeholder.
	workload *model.Workload
	service  *model.Installation
	config   *model.Config
	// variables are the flags to set in the container, by name.
	variables map[string]string
}

// Convert plans the changes to the bundle in tree.
func Convert(tree *files.Tree, settings Settings) error {
	c := &converter{Settings: settings, tree: tree, manifests: map[string]*manifest.File{}, variables: map[string]string{}}
	if err := c.read(); err != nil {
		return err
	}
	switch done := c.csv.Metadata.Annotations[doneAnnotation]; done {
	case "":
	case settings.flags():
		return nil
	default:
		return fmt.Errorf("%s has already been converted, with %s; generate the bundle again first", c.csvObject.Position, done)
	}
	for _, step := range []func() error{c.findServer, c.settleWebhooks, c.grant, c.editContainer, c.write} {
		if err := step(); err != nil {
			return err
		}
	}
	return tree.Err()
}

func (c *converter) read() error {
	for _, name := range c.tree.List("manifests", ".yaml", ".yml", ".json") {
		text := c.tree.Read(name)
		if strings.HasPrefix(text, header) {
			continue
		}
		file, err := manifest.Read(name, strings.NewReader(text))
		if err != nil {
			return err
		}
		c.manifests[name], c.objects = file, append(c.objects, file.Objects()...)
	}
	csvs := c.ofKind("ClusterServiceVersion")
	if len(csvs) != 1 {
		return cmp.Or(c.tree.Err(), fmt.Errorf("%s has %d ClusterServiceVersions in manifests/, want one; pass the directory that operator-sdk generate bundle writes", c.tree.Dir, len(csvs)))
	}
	c.csvObject = csvs[0]
	return c.csvObject.Decode(&c.csv)
}

func (c *converter) ofKind(kinds ...string) []*manifest.Object {
	return slices.DeleteFunc(slices.Clone(c.objects), func(o *manifest.Object) bool { return !slices.Contains(kinds, o.Kind) })
}

func (c *converter) remove(o *manifest.Object) {
	for _, file := range c.manifests {
		if slices.Contains(file.Objects(), o) {
			file.Remove(o)
		}
	}
}

// findServer finds the container that the CSV's webhook definitions call, and the Service in front of it.
func (c *converter) findServer() error {
	const namespace = "installed"
	definitions := c.csv.Spec.WebhookDefinitions
	if len(definitions) == 0 {
		return fmt.Errorf("%s has no webhookdefinitions; give operator-sdk generate bundle the webhook configurations too", c.csvObject.Position)
	}
	if slices.ContainsFunc(definitions, func(d definition) bool { return d.DeploymentName != definitions[0].DeploymentName }) {
		return fmt.Errorf("%s has webhooks in several Deployments, and this command sets up only one", c.csvObject.Position)
	}
	var objects model.Objects
	for _, d := range c.csv.Spec.Install.Spec.Deployments {
		if d.Name == definitions[0].DeploymentName {
			c.workload = &model.Workload{Ref: model.Deployments.Named(namespace, d.Name), Pod: d.Spec.Template}
			objects.Workloads = append(objects.Workloads, c.workload)
		}
	}
	for _, o := range c.ofKind("Service") {
		service := &corev1.Service{}
		if err := o.Decode(service); err != nil {
			return err
		}
		service.Namespace, objects.Services = namespace, append(objects.Services, service)
	}
	port := cmp.Or(definitions[0].ContainerPort, 443)
	for _, service := range objects.Services {
		found := objects.Installation(resource.Services.Named(namespace, service.Name))
		to := found.ServicePort(port)
		if len(found.Workloads) == 0 || to == nil || to.TargetPort != definitions[0].TargetPort {
			continue
		}
		if listener, err := found.Listener(port, &c.workload.Pod.Spec); err == nil && listener.Container != "" {
			c.service, c.config = found, model.ReadConfig(&c.workload.Pod, model.Container(&c.workload.Pod.Spec, listener.Container), namespace)
		}
	}
	switch {
	case c.service == nil:
		return fmt.Errorf("no Service in the bundle leads from port %d to a container of the Deployment %q; give operator-sdk generate bundle the webhook Service too", port, definitions[0].DeploymentName)
	case c.config.Err != nil:
		return fmt.Errorf("%s: %w", c.csvObject.Position, c.config.Err)
	case len(c.config.Hidden) > 0:
		return fmt.Errorf("the Deployment %s gets --%s from another object, which this command cannot follow; put the value into its env", c.workload.Ref.Name, c.config.Hidden[0])
	case c.config.CertMount != nil:
		return fmt.Errorf("the Deployment %s still mounts a certificate at %s, for which its pods would wait; run kubectl hookcert init on the project first", c.workload.Ref.Name, c.config.CertMount.MountPath)
	}
	if !c.config.Enabled() {
		c.variables["webhook-cert-bootstrap"] = "true"
	}
	if c.config.Certs.Service != c.service.Ref.Name {
		c.variables["webhook-cert-service"] = c.service.Ref.Name
	}
	return nil
}

// options returns the container's options with the variables that have been set so far.
func (c *converter) options() (bootstrap.Options, error) {
	var options webhookserver.Options
	flags := model.NewFlags(&options)
	var errs []error
	flags.VisitAll(func(f *flag.Flag) {
		if text := cmp.Or(c.variables[f.Name], c.config.Given[f.Name]); text != "" {
			errs = append(errs, f.Value.Set(text))
		}
	})
	return options.Certs, errors.Join(errs...)
}

func (c *converter) editContainer() error {
	return c.csvObject.Edit(func(object *unstructured.Unstructured) error {
		deployment, err := findItem(object.Object, c.workload.Ref.Name, "spec", "install", "spec", "deployments")
		if err != nil {
			return err
		}
		container, err := findItem(deployment, c.config.Container.Name, "spec", "template", "spec", "containers")
		if err != nil {
			return err
		}
		for _, name := range slices.Sorted(maps.Keys(c.variables)) {
			setVariable(container, name, c.variables[name])
		}
		return unstructured.SetNestedField(object.Object, c.flags(), "metadata", "annotations", doneAnnotation)
	})
}

func (c *converter) write() error {
	if !c.KeepMonitoring {
		// OLM fails an install for good if the cluster lacks the kind of one of its objects.
		for _, o := range c.ofKind("ServiceMonitor", "PodMonitor", "PrometheusRule") {
			c.remove(o)
		}
	}
	for name, file := range c.manifests {
		text, err := file.YAML()
		if err != nil {
			return err
		}
		if c.tree.Write(name, string(text)); len(file.Objects()) == 0 {
			c.tree.Remove(name)
		}
	}
	return nil
}

// csvAsOwner refers to the CSV. OLM v0 replaces the UID, and its validators refuse an empty one.
func (c *converter) csvAsOwner() []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: c.csvObject.APIVersion, Kind: c.csvObject.Kind, Name: c.csvObject.Name, UID: "set-by-olm"}}
}
