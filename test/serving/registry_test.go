package serving

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

// The registries are gathered separately, because both have the Go and process collectors.
var (
	labelsOnImport, errOnImport               = listBootstrapperLabels(metrics.Registry)
	defaultLabelsOnImport, defaultErrOnImport = listBootstrapperLabels(prometheus.DefaultGatherer)
)

// listBootstrapperLabels returns the distinct values of the label "bootstrapper" on
// hookcert's series, with "" for a series without that label.
func listBootstrapperLabels(registry prometheus.Gatherer) ([]string, error) {
	families, err := registry.Gather()
	var names []string
	for _, family := range families {
		if !strings.HasPrefix(family.GetName(), "hookcert_") {
			continue
		}
		for _, series := range family.GetMetric() {
			name := ""
			for _, label := range series.GetLabel() {
				if label.GetName() == "bootstrapper" {
					name = label.GetValue()
				}
			}
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

func TestMetrics_NotRegisteredOnImport(t *testing.T) {
	t.Parallel()
	if len(labelsOnImport) > 0 || errOnImport != nil {
		t.Errorf("got series of %q, error %v", labelsOnImport, errOnImport)
	}
	if len(defaultLabelsOnImport) > 0 || defaultErrOnImport != nil {
		t.Errorf("default registry: got series of %q, error %v", defaultLabelsOnImport, defaultErrOnImport)
	}
}

func TestMetrics_RegisteredFromNewUntilStartReturns(t *testing.T) {
	t.Parallel()
	env := newTestEnvironment(t)
	separateRegistry := prometheus.NewRegistry()
	newBootstrapper := func(name string, registry prometheus.Registerer) (*bootstrap.Bootstrapper, error) {
		opts := newBootstrapOptions().Certs
		opts.Name = name
		opts.Metrics = registry
		opts.CertDir = env.base.CertDir
		return bootstrap.New(env.restConfig, opts)
	}
	checkLabels := func(registry prometheus.Gatherer, expected ...string) {
		t.Helper()
		if got, err := listBootstrapperLabels(registry); err != nil || !slices.Equal(got, expected) {
			t.Errorf("got series of %q, error %v; expected %q", got, err, expected)
		}
	}
	first, err := newBootstrapper("", nil)
	scope.Must(t, err)
	second, err := newBootstrapper("api", nil)
	scope.Must(t, err)
	_, err = newBootstrapper("separate", separateRegistry)
	scope.Must(t, err)
	checkLabels(metrics.Registry, "api", "system/webhook")
	checkLabels(separateRegistry, "separate")

	canceledCtx, cancel := context.WithCancel(t.Context())
	cancel()
	scope.Must(t, first.Start(canceledCtx))
	checkLabels(metrics.Registry, "api")
	scope.Must(t, second.Start(canceledCtx))
	checkLabels(metrics.Registry)
}

func TestMetrics_DuplicateBootstrapperName(t *testing.T) {
	t.Parallel()
	env := newTestEnvironment(t)
	opts := newBootstrapOptions().Certs
	opts.Metrics = prometheus.NewRegistry()
	opts.CertDir = env.base.CertDir
	abandoned, err := bootstrap.New(env.restConfig, opts)
	scope.Must(t, err)
	retried, err := bootstrap.New(env.restConfig, opts)
	scope.Must(t, err)

	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error)
	changed := retried.Changed()
	go func() { stopped <- retried.Start(ctx) }()
	<-changed
	_, errNew := bootstrap.New(env.restConfig, opts)
	for _, err := range []error{errNew, abandoned.Start(ctx)} {
		if err == nil || !strings.Contains(err.Error(), "Options.Name") {
			t.Errorf("a second bootstrapper with the name of a running one: %v", err)
		}
	}
	stop()
	scope.Must(t, <-stopped)
}
