package bootstrap_test

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/rest"

	"github.com/hookcert/hookcert/bootstrap"
)

// lineWriter calls a function with each line that is written.
type lineWriter func(string)

func (w lineWriter) Write(p []byte) (int, error) {
	w(string(p))
	return len(p), nil
}

func TestStart_LogsToSlogByDefault(t *testing.T) {
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	logged := make(chan string, 1)
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(lineWriter(func(line string) {
		if strings.Contains(line, "Starting certificate bootstrap") {
			logged <- line
			stop()
		}
	}), nil)))

	api := httptest.NewServer(http.NotFoundHandler())
	defer api.Close()
	certs, err := bootstrap.New(&rest.Config{Host: api.URL}, bootstrap.Options{
		Enabled: true, Source: bootstrap.SourceSelfSigned, Service: "webhook", Namespace: "shop",
		Metrics: prometheus.NewRegistry(),
	})
	if err == nil {
		err = certs.Start(ctx)
	}
	if err != nil || len(logged) == 0 {
		t.Errorf("got error %v and %d log lines, expected no error and one line", err, len(logged))
	}
}
