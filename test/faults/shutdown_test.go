package faults

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime/pprof"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/wait"
	"github.com/hookcert/hookcert/webhookserver"
)

// Shutdown fails readiness, closes connections, and completes in-flight requests.
func TestShutdown_DrainsGracefully(t *testing.T) {
	t.Parallel()
	installation := fixture.New(t, sharedCluster)
	requestReceived := make(chan struct{})
	release := make(chan struct{})
	options := installation.Options()
	options.ShutdownDelay = new(5 * time.Second)
	pod := operator.StartInProcess(installation, options, operator.Options{Handlers: map[string]http.Handler{
		"/quick": http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}),
		"/slow": http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			close(requestReceived)
			<-release
			fmt.Fprint(w, "context: ", req.Context().Err())
		}),
	}})
	pod.WaitReady()
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	get := func(path string) (body string, closed bool, err error) {
		resp, err := client.Get("https://" + pod.Addr + path)
		if err != nil {
			return "", false, err
		}
		defer resp.Body.Close()
		data, err := io.ReadAll(resp.Body)
		return string(data), resp.Close, err
	}
	slowResult := make(chan string, 1)
	go func() {
		body, _, err := get("/slow")
		slowResult <- fmt.Sprint(body, ", error: ", err)
	}()
	<-requestReceived
	if _, closed, err := get("/quick"); err != nil || closed {
		t.Errorf("before shutdown: connection closed %t, error %v", closed, err)
	}

	pod.Terminate()
	wait.Until(t, "readiness fails", func() error {
		if pod.Server.StartedChecker()(nil) == nil {
			return errConditionNotMet
		}
		return nil
	})
	if _, closed, err := get("/quick"); err != nil || !closed {
		t.Errorf("during the delay: connection closed %t, error %v", closed, err)
	}
	wait.Until(t, "the listener closes", func() error {
		if _, err := pod.Chain(); err == nil {
			return errConditionNotMet
		}
		return nil
	})
	close(release)
	if got := <-slowResult; got != "context: <nil>, error: <nil>" {
		t.Errorf("the in-flight request returned %q, expected no context error and no request error", got)
	}
	scope.Must(t, pod.Stop())
}

func TestStart_NoGoroutineLeak(t *testing.T) {
	t.Parallel()
	installation := fixture.New(t, sharedCluster, fixture.AllKinds...)
	options := installation.Options()
	// These options start the file watcher, and every goroutine of the self-signed source.
	options.Certs.Source = "files"
	options.Certs.Fallback = true
	options.Certs.Metrics = prometheus.NewRegistry()
	installation.GrantPermissions(options.Certs)
	server, err := webhookserver.New(
		installation.Account.Config(), webhook.Options{Host: "127.0.0.1", Port: process.ReservePort(t)}, options,
	)
	scope.Must(t, err)

	// A goroutine inherits the labels of the one that starts it.
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	done := make(chan error)
	go pprof.Do(ctx, pprof.Labels("namespace", installation.Namespace), func(ctx context.Context) {
		done <- server.Start(ctx)
	})
	checkNoGoroutines := func() error {
		var profile strings.Builder
		scope.Must(t, pprof.Lookup("goroutine").WriteTo(&profile, 1))
		for stack := range strings.SplitSeq(profile.String(), "\n\n") {
			if strings.Contains(stack, installation.Namespace) {
				return errors.New(stack)
			}
		}
		return nil
	}
	wait.Until(t, "the server is ready", func() error { return server.StartedChecker()(nil) })
	if checkNoGoroutines() == nil {
		t.Fatal("the profile does not show the running server")
	}
	cancel()
	scope.Must(t, <-done)
	wait.UntilWithTimeout(t, 10*time.Second, "the server's goroutines have exited", checkNoGoroutines)
}
