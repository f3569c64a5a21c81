// Package example installs and runs the example operator as shipped. Its CRD
// is a singleton, so each Operator has a cluster of its own.
package example

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/hookcert/hookcert/example-operator/api/v1"
	"github.com/hookcert/hookcert/example-operator/api/v1alpha1"
	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fake/kubelet"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// Names in the shipped manifests.
const (
	// Name is the name of the Deployment, its account, its Lease and both webhook configurations.
	Name        = "workspace-operator"
	Namespace   = "workspace-system"
	ServiceName = "workspace-webhook"
	SecretName  = "workspace-webhook-cert"
	CRDName     = "workspaces.example.hookcert.io"
	// KeySecretName names the Secret with which the example signs approvals.
	KeySecretName = "workspace-approval-key"
)

// Operator is a cluster on which to run the example.
type Operator struct {
	*kubelet.Node
	// Client is an administrator's client whose scheme includes Workspaces.
	Client client.Client
	// Kubeconfig is the path of an administrator's kubeconfig.
	Kubeconfig string

	t            scope.T
	kubectlCache string
}

// Start starts a cluster with nothing installed.
func Start(t scope.T) *Operator {
	t.Helper()
	node := kubelet.Start(t)
	c := node.Cluster
	scope.Must(t, errors.Join(v1.AddToScheme(c.Client.Scheme()), v1alpha1.AddToScheme(c.Client.Scheme())))
	return &Operator{
		Node:         node,
		Client:       c.Client,
		Kubeconfig:   controlplane.WriteKubeconfig(t, c.API.Config()),
		t:            t,
		kubectlCache: t.TempDir(),
	}
}

// BuildBinary returns the path of the example's binary, which it builds once.
func BuildBinary(t scope.T) string {
	t.Helper()
	return process.BuildBinary(t, "example-operator")
}

// Path returns the absolute path of name, which is relative to the example's directory.
func Path(t scope.T, name string) string {
	t.Helper()
	return filepath.Join(process.RepositoryRoot(t), "example-operator", name)
}

// RunKubectl runs kubectl as the administrator, and returns its output.
func (o *Operator) RunKubectl(args ...string) string {
	o.t.Helper()
	out, err := o.runKubectl(args...)
	if err != nil {
		o.t.Fatalf("%v\n%s", err, out)
	}
	return out
}

func (o *Operator) runKubectl(args ...string) (string, error) {
	o.t.Helper()
	return process.RunBinary(o.t, "kubectl",
		append([]string{"--kubeconfig=" + o.Kubeconfig, "--cache-dir=" + o.kubectlCache}, args...)...)
}

// GetDeployment reads the operator's Deployment.
func (o *Operator) GetDeployment(namespace string) *appsv1.Deployment {
	o.t.Helper()
	d := &appsv1.Deployment{}
	scope.Must(o.t, o.Client.Get(o.t.Context(), client.ObjectKey{Namespace: namespace, Name: Name}, d))
	return d
}

// RunPods starts the pods of a Deployment and waits until they are ready.
func (o *Operator) RunPods(d *appsv1.Deployment) []*operator.Process {
	o.t.Helper()
	var pods []*operator.Process
	for range *d.Spec.Replicas {
		pods = append(pods, o.runPod(d.Namespace, d.Spec.Template))
	}
	for _, pod := range pods {
		pod.WaitReady()
	}
	o.Sync(o.t, d.Namespace)
	return pods
}

// CreateUser returns an account that has every verb on Workspaces in namespace, and its client.
func (o *Operator) CreateUser(namespace, name string) (*controlplane.Account, client.Client) {
	o.t.Helper()
	account := o.Cluster.EnsureAccount(o.t, namespace, name)
	account.Grant(controlplane.Rules{Namespaced: []rbacv1.PolicyRule{
		{APIGroups: []string{v1.GroupVersion.Group}, Resources: []string{"workspaces"}, Verbs: []string{"*"}},
	}})
	c, err := client.New(account.Config(), client.Options{Scheme: o.Client.Scheme()})
	scope.Must(o.t, err)
	return account, c
}

// NewWorkspace returns a Workspace that is valid.
func NewWorkspace(namespace, name string) *v1.Workspace {
	return &v1.Workspace{
		Namespace: namespace, Name: name,
		Spec: v1.WorkspaceSpec{Pod: v1.PodSpec{Image: "golang:1.27"}},
	}
}

// CallWebhooks sends one request that needs all three webhooks: the dry run of a new v1alpha1 Workspace. It
// closes the open connections first, so that each webhook is called after a new handshake; no other
// call may be in flight.
func (o *Operator) CallWebhooks(ctx context.Context) error {
	o.Service.CloseConnections()
	// This is an apply, because the API server delays a create by two seconds while the CRD is new.
	const path = "/apis/example.hookcert.io/v1alpha1/namespaces/default/workspaces/probe?dryRun=All&fieldManager=probe"
	const body = `{"apiVersion":"example.hookcert.io/v1alpha1","kind":"Workspace","metadata":{"name":"probe"},"spec":{"image":"probe"}}`
	response, _, err := o.Cluster.API.Do(ctx, http.MethodPatch, path, []byte(body))
	if err != nil {
		return err
	}
	var w v1alpha1.Workspace
	if err := json.Unmarshal(response, &w); err != nil {
		return err
	}
	if w.Annotations[v1.CreatorAnnotation] == "" || w.Spec.Image != "probe" {
		return fmt.Errorf("a webhook did not run: %s", response)
	}
	return nil
}

// WaitServing waits until [Operator.CallWebhooks] succeeds.
func (o *Operator) WaitServing() {
	o.t.Helper()
	wait.Until(o.t, "the webhooks respond", func() error { return o.CallWebhooks(o.t.Context()) })
}

// CA returns the current self-signed CA.
func (o *Operator) CA(namespace string) *x509.Certificate {
	o.t.Helper()
	var secret corev1.Secret
	scope.Must(o.t, o.Client.Get(o.t.Context(), client.ObjectKey{Namespace: namespace, Name: SecretName}, &secret))
	roots := testpki.DecodePEM(secret.Data["ca.crt"])
	if len(roots) == 0 {
		o.t.Fatalf("Secret %s has no CA", SecretName)
	}
	return roots[0]
}

// RotateCA requests a new CA, waits until every pod serves a leaf that it has signed, and returns it.
func (o *Operator) RotateCA(namespace string, pods []*operator.Process) *x509.Certificate {
	o.t.Helper()
	old := o.CA(namespace)
	o.RunKubectl("--namespace="+namespace, "annotate", "--overwrite", "secret", SecretName,
		"hookcert.io/rotate="+rand.Text())
	var ca *x509.Certificate
	wait.Until(o.t, "every replica serves a leaf from a new CA", func() error {
		if ca = o.CA(namespace); ca.Equal(old) {
			return errors.New("the CA is unchanged")
		}
		for _, pod := range pods {
			if err := pod.Leaf().CheckSignatureFrom(ca); err != nil {
				return fmt.Errorf("%s: %w", pod.Addr, err)
			}
		}
		return nil
	})
	return ca
}

// runPod starts the example's binary in place of the image of the pod's first container, and does not
// wait for it.
func (o *Operator) runPod(namespace string, pod corev1.PodTemplateSpec) *operator.Process {
	o.t.Helper()
	pod.Namespace = namespace
	child := operator.StartCommand(o.t, o.Service, operator.Command{
		Path:          BuildBinary(o.t),
		Args:          pod.Spec.Containers[0].Args,
		Env:           o.PrepareEnvironment(pod),
		API:           o.Cluster.EnsureAccount(o.t, namespace, pod.Spec.ServiceAccountName).Config(),
		SecureMetrics: true,
	})
	name := cmp.Or(pod.Spec.ServiceAccountName, "pod") + "-" + strings.ToLower(rand.Text()[:5])
	server := kubelet.Server{Addr: child.Addr, Ready: child.CheckReady, Exited: child.Exited, Service: o.Service}
	o.CreatePod(o.t, name, pod, server)
	return child
}

// Username is the operator's username in RBAC and the audit log.
const Username = "system:serviceaccount:" + Namespace + ":" + Name
