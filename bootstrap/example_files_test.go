package bootstrap_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
)

// The examples in this file run with no cluster, because a mounted certificate
// with no targets requires none. They work in the same way with every other source.

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func writeCertificate(dir string, clientAuth bool) {
	profile := pkitest.NewProfile()
	profile.LeafSpec.ClientAuth = clientAuth
	ca := must(pki.NewCA(profile, must(profile.Algorithm.NewKey()), pki.NewClocks(time.Now())))
	keyPair := must(ca.Issue(profile, must(profile.Algorithm.NewKey()), nil, pki.NewClocks(time.Now())))
	for name, data := range map[string][]byte{
		"tls.crt": pki.EncodeCertificates(keyPair.Chain),
		"tls.key": must(pki.EncodeKey(keyPair.Key)),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			log.Fatal(err)
		}
	}
}

// startWithFiles starts a bootstrapper that reads a new, empty directory. mount writes a key pair to that directory.
func startWithFiles(opts bootstrap.Options) (certs *bootstrap.Bootstrapper, mount, stop func()) {
	dir := must(os.MkdirTemp("", "hookcert"))
	opts.Enabled = true
	opts.Source = bootstrap.SourceFiles
	opts.CertDir = dir
	opts.Service = "webhook"
	opts.Namespace = "ns"
	opts.Targets = []string{"none"}
	apiServer := httptest.NewServer(http.NotFoundHandler())
	certs = must(bootstrap.New(&rest.Config{Host: apiServer.URL}, opts))
	ctx, cancel := context.WithCancel(logr.NewContext(context.Background(), logr.Discard()))
	stopped := make(chan error)
	go func() { stopped <- certs.Start(ctx) }()
	mount = func() { writeCertificate(dir, opts.ClientAuth) }
	return certs, mount, func() {
		cancel()
		apiServer.Close()
		if err := errors.Join(<-stopped, os.RemoveAll(dir)); err != nil {
			log.Fatal(err)
		}
	}
}

// A server that reads its certificate from files can start once they are exported.
func ExampleBootstrapper_WaitReady() {
	dir := must(os.MkdirTemp("", "export"))
	defer os.RemoveAll(dir)
	certs, mount, stop := startWithFiles(bootstrap.Options{ExportDir: dir})
	defer stop()
	mount()

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if err := certs.WaitReady(ctx); err != nil {
		fmt.Println(err) // The error includes the cause from the readiness check.
		return
	}
	keyPair, err := tls.LoadX509KeyPair(filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"))
	fmt.Println(keyPair.Leaf.DNSNames, err)
	// Output: [webhook.ns.svc] <nil>
}

// An operator can copy the status into its own custom resource whenever it changes.
func ExampleBootstrapper_Changed() {
	certs, mount, stop := startWithFiles(bootstrap.Options{})
	defer stop()

	for mounted := false; ; {
		changed := certs.Changed() // Get the channel first, so that no change is missed.
		status := certs.Status()
		if len(status.Chain) > 0 {
			fmt.Println("serving from", status.Source)
			return
		}
		for _, problem := range status.Problems {
			if problem.Reason == bootstrap.ReasonWaiting && !mounted {
				fmt.Println("waiting for a certificate")
				mount()
				mounted = true
			}
		}
		<-changed
	}
	// Output:
	// waiting for a certificate
	// serving from files
}

// With ClientAuth, the operator can present its certificate to other servers.
func ExampleBootstrapper_GetClientCertificate() {
	certs, mount, stop := startWithFiles(bootstrap.Options{ClientAuth: true})
	defer stop()
	mount()

	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		fmt.Println("called by", r.TLS.PeerCertificates[0].DNSNames)
	}))
	server.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	server.StartTLS()
	defer server.Close()
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())

	tlsConfig := &tls.Config{RootCAs: roots, GetClientCertificate: certs.GetClientCertificate}
	client := http.Client{Transport: &http.Transport{TLSClientConfig: tlsConfig}}
	if err := certs.WaitReady(context.Background()); err != nil {
		fmt.Println(err)
	}
	response, err := client.Get(server.URL)
	switch {
	case errors.Is(err, bootstrap.ErrNoCertificate):
		fmt.Println("there is no certificate yet")
	case err != nil:
		fmt.Println(err)
	default:
		response.Body.Close()
	}
	// Output: called by [webhook.ns.svc]
}
