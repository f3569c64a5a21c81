package operator

import (
	"slices"
	"strconv"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fake/service"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/webhookserver"
)

// Process is a replica that runs as a child process, and can be signalled.
type Process struct {
	*Pod
	*process.Process
}

// StartProcess starts probe-operator with the flags that [BuildArgs] returns for hooks, and does not wait for it.
func StartProcess(in *fixture.Installation, hooks webhookserver.Options, opts Options) *Process {
	t := in.T
	t.Helper()
	if len(hooks.Certs.Register) > 0 {
		t.Fatalf("Options.Register has no flag: use StartInProcess")
	}
	args := BuildArgs(hooks)
	if opts.LeaderElection {
		args = append(args, "--leader-elect")
		in.Account.Grant(controlplane.Rules{Namespaced: []rbacv1.PolicyRule{
			{
				APIGroups: []string{"coordination.k8s.io"},
				Resources: []string{"leases"},
				Verbs:     []string{"get", "create", "update"},
			},
			{APIGroups: []string{"", "events.k8s.io"}, Resources: []string{"events"}, Verbs: []string{"create", "patch"}},
		}})
	}
	if opts.Binary == "" {
		opts.Binary = process.BuildBinary(t, "test/cmd/probe-operator")
	}
	return StartCommand(t, in.Service, Command{
		Path: opts.Binary,
		Args: append(args, opts.Args...),
		Env:  append([]string{"POD_NAMESPACE=" + in.Namespace}, opts.Env...),
		API:  opts.prepare(in, hooks.Certs),
	})
}

// Command is an operator program. It must take the flags --webhook-host,
// --webhook-port, --health-probe-bind-address and --metrics-bind-address.
type Command struct {
	Path      string
	Args, Env []string
	API       *rest.Config
	// SecureMetrics indicates that the program serves its metrics over HTTPS.
	SecureMetrics bool
}

// StartCommand starts any operator program behind a Service. In place of a pod's own
// network it gets loopback ports, and in place of its own /tmp a TMPDIR.
func StartCommand(t scope.T, svc *service.Proxy, cmd Command) *Process {
	t.Helper()
	webhookPort := process.ReservePort(t)
	pod := &Pod{
		Addr:        process.LoopbackAddr(webhookPort),
		HealthAddr:  process.LoopbackAddr(process.ReservePort(t)),
		MetricsAddr: process.LoopbackAddr(process.ReservePort(t)),
		t:           t, service: svc, secureMetrics: cmd.SecureMetrics,
	}
	args := slices.Concat(cmd.Args, []string{
		"--webhook-host=127.0.0.1",
		"--webhook-port=" + strconv.Itoa(webhookPort),
		"--health-probe-bind-address=" + pod.HealthAddr,
		"--metrics-bind-address=" + pod.MetricsAddr,
	})
	env := slices.Concat([]string{
		"KUBECONFIG=" + controlplane.WriteKubeconfig(t, cmd.API),
		"TMPDIR=" + t.TempDir(),
		"GORACE=atexit_sleep_ms=0",
	}, cmd.Env)
	child := process.Start(t, cmd.Path, args, env)
	pod.log = child.Log
	pod.exited = child.Exited
	pod.AddEndpoint()
	return &Process{Pod: pod, Process: child}
}

// Stop sends SIGTERM, waits, and returns an error unless the exit code is 0.
func (p *Process) Stop() error {
	p.t.Helper()
	p.Terminate()
	defer p.service.Remove(p.Addr)
	return p.Wait()
}

// BuildArgs returns the probe-operator's flags for the options that are set.
func BuildArgs(hooks webhookserver.Options) []string {
	var args []string
	add := func(flag, value string) {
		if value != "" && value != "false" && value != "0s" {
			args = append(args, "--webhook-"+flag+"="+value)
		}
	}
	certs := hooks.Certs
	add("cert-bootstrap", strconv.FormatBool(certs.Enabled))
	add("cert-source", certs.Source)
	add("cert-fallback", strconv.FormatBool(certs.Fallback))
	add("cert-service", certs.Service)
	add("cert-namespace", certs.Namespace)
	add("cert-secret", certs.Secret)
	add("cert-source-secret", certs.SourceSecret)
	add("cert-issuer", certs.Issuer)
	add("cert-targets", strings.Join(certs.Targets, ","))
	add("cert-extra-names", strings.Join(certs.ExtraNames, ","))
	add("cert-client-auth", strconv.FormatBool(certs.ClientAuth))
	add("cert-lifetime", certs.Lifetime.String())
	add("cert-ca-lifetime", certs.CALifetime.String())
	add("cert-key-algorithm", certs.KeyAlgorithm)
	add("cert-settle", certs.Settle.String())
	add("cert-export-dir", certs.ExportDir)
	add("cert-owner", certs.Owner)
	add("cert-path", certs.CertDir)
	add("cert-name", certs.CertName)
	add("cert-key", certs.KeyName)
	add("tls-min-version", hooks.TLSMinVersion)
	add("tls-cipher-suites", strings.Join(hooks.TLSCipherSuites, ","))
	if hooks.ShutdownDelay != nil {
		args = append(args, "--webhook-shutdown-delay="+hooks.ShutdownDelay.String())
	}
	return args
}
