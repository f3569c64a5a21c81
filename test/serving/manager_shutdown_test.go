package serving

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/hookcert/hookcert/test/internal/controlplane"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/wait"
)

var errRunnableFailed = errors.New("runnable failed")

// callHandler requests path from the webhook server on a new connection.
func (o *testOperator) callHandler(path string) error {
	transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}
	resp, err := (&http.Client{Transport: transport, Timeout: wait.DefaultTimeout}).Get("https://" + o.webhookAddr + path)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s: %s: %s", path, resp.Status, body)
	}
	return err
}

func (o *testOperator) waitListenerClosed() {
	o.t.Helper()
	waitForErrorContaining(o.t, "connection refused", func() error {
		_, err := performHandshake(o.webhookAddr, tls.VersionTLS13)
		return err
	})
}

// A reconcile that takes 8 s to return does not delay the drain, during which the cache still receives updates.
func TestManagerStart_DrainsBeforeStoppingControllers(t *testing.T) {
	t.Parallel()
	const (
		shutdownDelay     = 4 * time.Second
		reconcileStopTime = 8 * time.Second
	)
	for name, testCase := range map[string]struct {
		signalBaseContext bool
		runnableErr       error
	}{
		"ContextCanceled":     {},
		"BaseContextCanceled": {signalBaseContext: true},
		"RunnableFailed":      {runnableErr: errRunnableFailed},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := newTestOperator(t)
			namespace := o.installation.Namespace
			o.settings.ShutdownDelay = new(shutdownDelay)
			if testCase.signalBaseContext {
				o.options.BaseContext = func() context.Context { return o.ctx }
			}
			o.grantConfigMapReads()
			mgr := o.newManager()
			o.registerHandlers(mgr.GetWebhookServer())
			mgr.GetWebhookServer().Register("/cached", http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				key := client.ObjectKey{Namespace: namespace, Name: "created-during-drain"}
				if err := mgr.GetClient().Get(req.Context(), key, &corev1.ConfigMap{}); err != nil {
					http.Error(w, err.Error(), http.StatusInternalServerError)
				}
			}))

			reconcileStarted := make(chan struct{})
			var handshakeErrAtCancel error
			var reconcileOnce sync.Once
			reconciler := reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
				reconcileOnce.Do(func() {
					close(reconcileStarted)
					<-ctx.Done()
					_, handshakeErrAtCancel = performHandshake(o.webhookAddr, tls.VersionTLS13)
					time.Sleep(reconcileStopTime)
				})
				return reconcile.Result{}, nil
			})
			scope.Must(t, ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Complete(reconciler))
			runnableErr := make(chan error, 1)
			scope.Must(t, mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
				select {
				case err := <-runnableErr:
					return err
				case <-ctx.Done():
					return nil
				}
			})))
			o.start(mgr)
			o.waitServing()
			adminClient := o.installation.Cluster.Client
			scope.Must(t, adminClient.Create(t.Context(), newConfigMap(namespace, "reconciled")))
			waitForClose(t, "the reconcile starts", reconcileStarted)

			shutdownTime := time.Now()
			if testCase.runnableErr != nil {
				runnableErr <- testCase.runnableErr
			} else {
				o.cancel()
			}
			waitForErrorContaining(t, "shutting down", func() error { return o.probe("/readyz/webhook") })
			if elapsed := time.Since(shutdownTime); elapsed > reconcileStopTime/2 {
				t.Errorf("the drain started after %s", elapsed)
			}
			scope.Must(t, adminClient.Create(t.Context(), newConfigMap(namespace, "created-during-drain")))
			wait.UntilWithTimeout(t, shutdownDelay, "the handler reads the new object from the cache", func() error {
				return o.callHandler("/cached")
			})

			if err := o.waitStopped(); !errors.Is(err, testCase.runnableErr) {
				t.Errorf("Start returned %v, expected %v", err, testCase.runnableErr)
			}
			if handshakeErrAtCancel == nil {
				t.Error("the reconcile was canceled while the webhook server was listening")
			}
			if elapsed := time.Since(shutdownTime); elapsed < shutdownDelay+reconcileStopTime {
				t.Errorf("Start returned after %s, before the reconcile", elapsed)
			}
		})
	}
}

func TestManagerStart_GracefulShutdownTimeout(t *testing.T) {
	t.Parallel()
	const tolerance = 2 * time.Second
	for name, testCase := range map[string]struct {
		timeout, shutdownDelay, expectedDuration time.Duration
		hasBlockedRunnable                       bool
		expectedErr                              error
	}{
		"Zero":            {timeout: 0, shutdownDelay: time.Minute},
		"Unlimited":       {timeout: -1, shutdownDelay: 2 * time.Second, expectedDuration: 2 * time.Second},
		"LimitsDelay":     {timeout: 6 * time.Second, shutdownDelay: time.Minute, expectedDuration: 3 * time.Second},
		"CoversRunnables": {6 * time.Second, 3 * time.Second, 6 * time.Second, true, context.DeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := newTestOperator(t)
			o.settings.ShutdownDelay = &testCase.shutdownDelay
			o.options.GracefulShutdownTimeout = &testCase.timeout
			mgr := o.newManager()
			if testCase.hasBlockedRunnable {
				scope.Must(t, mgr.Add(manager.RunnableFunc(func(context.Context) error {
					<-t.Context().Done()
					return nil
				})))
			}
			o.start(mgr)
			o.waitReady()

			shutdownTime := time.Now()
			if err := o.stop(); !errors.Is(err, testCase.expectedErr) {
				t.Errorf("Start returned %v, expected %v", err, testCase.expectedErr)
			}
			elapsed := time.Since(shutdownTime)
			if elapsed < testCase.expectedDuration || elapsed > testCase.expectedDuration+tolerance {
				t.Errorf("Start returned after %s, expected %s", elapsed, testCase.expectedDuration)
			}
			o.waitListenerClosed()
		})
	}
}

// enableLeaderElection returns the Lease that the operator's manager will use.
func (o *testOperator) enableLeaderElection() *coordinationv1.Lease {
	lease := &coordinationv1.Lease{Namespace: o.installation.Namespace, Name: "operator"}
	o.options.LeaderElection = true
	o.options.LeaderElectionID = lease.Name
	o.options.LeaderElectionNamespace = lease.Namespace
	o.options.RenewDeadline = new(3 * time.Second)
	o.options.RetryPeriod = new(500 * time.Millisecond)
	o.installation.Account.Grant(controlplane.Rules{Namespaced: []rbacv1.PolicyRule{
		{
			APIGroups: []string{coordinationv1.GroupName},
			Resources: []string{"leases"},
			Verbs:     []string{"get", "create", "update"},
		},
	}})
	return lease
}

// Start must return before another replica can lead, so it does not wait for the drain.
func TestManagerStart_LeaderElectionLost(t *testing.T) {
	t.Parallel()
	const shutdownDelay = 5 * time.Second
	o := newTestOperator(t)
	o.settings.ShutdownDelay = new(shutdownDelay)
	o.enableLeaderElection()
	mgr := o.newManager()
	o.start(mgr)
	o.waitReady()
	waitForClose(t, "the manager is elected", mgr.Elected())

	o.installation.Account.DenyWrites("leases")
	checkErrorContains(t, o.waitStopped(), "leader election lost")
	if _, err := performHandshake(o.webhookAddr, tls.VersionTLS13); err != nil {
		t.Errorf("Start returned only after the drain: %v", err)
	}
	o.waitListenerClosed()
}

func TestManagerStart_ReleasesLease(t *testing.T) {
	t.Parallel()
	o := newTestOperator(t)
	lease := o.enableLeaderElection()
	o.options.LeaderElectionReleaseOnCancel = true
	mgr := o.newManager()
	o.start(mgr)
	waitForClose(t, "the manager is elected", mgr.Elected())
	scope.Must(t, o.stop())
	scope.Must(t, o.installation.Cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(lease), lease))
	if holder := lease.Spec.HolderIdentity; holder != nil && *holder != "" {
		t.Errorf("the Lease is still held by %s", *holder)
	}
}

func TestManagerStart_PortInUse(t *testing.T) {
	t.Parallel()
	o := newTestOperator(t)
	o.options.HealthProbeBindAddress = o.webhookAddr
	o.start(o.newManager())
	checkErrorContains(t, o.waitStopped(), "address already in use")
}

func TestManagerStart_CalledTwice(t *testing.T) {
	t.Parallel()
	o := newTestOperator(t)
	mgr := o.newManager()
	o.registerHandlers(mgr.GetWebhookServer())
	o.start(mgr)
	o.waitReady()
	checkErrorContains(t, mgr.Start(t.Context()), "manager already started")
	o.waitServing()
}

func TestManagerStart_ContextAlreadyCanceled(t *testing.T) {
	t.Parallel()
	o := newTestOperator(t)
	o.cancel()
	o.start(o.newManager())
	scope.Must(t, o.waitStopped())
	o.waitListenerClosed()
}
