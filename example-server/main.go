// Command example-server is a webhook server on plain net/http, with no controller-runtime manager. It denies
// a ConfigMap that has the key "password".
package main

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/errgroup"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/hookcert/hookcert/bootstrap"
)

// hookcert logs to the default log/slog logger, unless the context has a logr.Logger.
func main() {
	if err := run(); err != nil {
		slog.Error("Exiting", "error", err)
		os.Exit(1)
	}
}

func run() error {
	opts := bootstrap.Options{Enabled: true, Metrics: prometheus.DefaultRegisterer}
	opts.BindFlags(flag.CommandLine)
	webhookAddr := flag.String("webhook-address", ":9443", "The address of the webhook.")
	healthAddr := flag.String("health-address", ":8081", "The address of /healthz, /readyz and /metrics.")
	delay := flag.Duration("shutdown-delay", 3*time.Second,
		"How long to continue serving after SIGTERM, while the pod is removed from the Service's endpoints.")
	flag.Parse()

	// In a pod, with no kubeconfig, this is the ServiceAccount's configuration.
	cfg, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		return err
	}
	certs, err := bootstrap.New(cfg, opts)
	if err != nil {
		return err
	}

	var draining atomic.Bool
	probes := http.NewServeMux()
	probes.Handle("/metrics", promhttp.Handler())
	// Liveness must not depend on the certificate: a restart fixes nothing, and discards the pod's in-memory
	// state.
	probes.HandleFunc("/healthz", func(http.ResponseWriter, *http.Request) {})
	probes.HandleFunc("/readyz", func(w http.ResponseWriter, req *http.Request) {
		if draining.Load() {
			http.Error(w, "shutting down", http.StatusServiceUnavailable)
		} else if err := certs.ReadyCheck(req); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})
	health := &http.Server{Addr: *healthAddr, Handler: probes, ReadHeaderTimeout: time.Minute}

	webhookMux := http.NewServeMux()
	webhookMux.HandleFunc("POST /validate", validateConfigMap)
	webhook := &http.Server{
		Handler:           certs.WithDescription(webhookMux), // lets kubectl hookcert query this pod
		TLSConfig:         &tls.Config{GetCertificate: certs.GetCertificate, MinVersion: tls.VersionTLS12},
		ReadHeaderTimeout: 2 * time.Minute,
	}
	// Listen first, so that the port is open before the pod can become ready.
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", *webhookAddr)
	if err != nil {
		return err
	}

	signalCtx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	tasks, shutdownCtx := errgroup.WithContext(signalCtx)
	// certs must run until the last request has completed, so it has a separate context.
	certsCtx, stopCerts := context.WithCancel(context.Background())
	tasks.Go(func() error { return certs.Start(certsCtx) })
	tasks.Go(func() error { return ignoreServerClosed(health.ListenAndServe()) })
	tasks.Go(func() error { return ignoreServerClosed(webhook.ServeTLS(listener, "", "")) })
	tasks.Go(func() error {
		defer stopCerts()
		<-shutdownCtx.Done()
		draining.Store(true)
		webhook.SetKeepAlivesEnabled(false) // This drains the API server's connection pool.
		time.Sleep(*delay)
		ctx, cancel := context.WithTimeout(certsCtx, 5*time.Second)
		defer cancel()
		return errors.Join(webhook.Shutdown(ctx), health.Shutdown(ctx))
	})
	return tasks.Wait()
}

func ignoreServerClosed(err error) error {
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

func validateConfigMap(w http.ResponseWriter, req *http.Request) {
	var review admissionv1.AdmissionReview
	body := http.MaxBytesReader(w, req.Body, 8<<20)
	if err := json.NewDecoder(body).Decode(&review); err != nil || review.Request == nil {
		http.Error(w, "request body must be an AdmissionReview", http.StatusBadRequest)
		return
	}
	var object corev1.ConfigMap
	err := json.Unmarshal(review.Request.Object.Raw, &object)
	if _, found := object.Data["password"]; found {
		err = fmt.Errorf("ConfigMap %s has a password, which belongs in a Secret", object.Name)
	}
	response := &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: err == nil}
	if err != nil {
		response.Result = &metav1.Status{Message: err.Error()}
	}
	w.Header().Set("Content-Type", "application/json")
	result := admissionv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: response}
	if err := json.NewEncoder(w).Encode(result); err != nil {
		slog.Error("Failed to write the admission response", "error", err)
	}
}
