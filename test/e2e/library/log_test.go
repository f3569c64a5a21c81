package library

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/testpki"
)

func TestLogging_HealthyStartupIsBriefAndErrorFree(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating, fixture.Mutating)
	opts := fixture.WithLongSettle(newShortSettleOptions(in))
	pods := []*operator.InProcess{
		operator.StartInProcess(in, opts, operator.Options{}), operator.StartInProcess(in, opts, operator.Options{}),
	}
	in.WaitForEvents("Issued", 1)
	for _, pod := range pods {
		pod.WaitReady()
		scope.Must(t, pod.Stop())
		log := pod.Logs()
		if strings.Count(log, `"level"=0`) > 7 || strings.Contains(log, `"error"=`) ||
			!strings.Contains(log, "Certificate is ready") || !strings.Contains(log, `"reason"="auto:`) {
			t.Errorf(
				"expected at most 7 info lines, including readiness and the source selection, and no error; log:\n%s",
				log,
			)
		}
	}
}

func TestPrivateKey_AbsentFromStatusMetricsEventsAndLog(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	opts := newShortSettleOptions(in)
	opts.Certs.Source = "secret"
	opts.Certs.SourceSecret = "supplied"
	opts.Certs.Fallback = true
	// tls.crt and tls.key are swapped, so the data that fails to parse is a private key.
	keyPair := newKeyPairFiles(in, testpki.Spec{})
	in.WriteSecret("supplied", map[string][]byte{"tls.crt": keyPair["tls.key"], "tls.key": keyPair["tls.crt"]})
	pod := operator.StartInProcess(in, opts, operator.Options{})
	pod.WaitReady()
	in.WaitForEvents("InvalidSource", 1)
	in.WaitForEvents("Issued", 1)

	response := httptest.NewRecorder()
	pod.Server.Certs().StatusHandler().ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/status", nil))
	if !json.Valid(response.Body.Bytes()) || response.Header().Get("Content-Type") != "application/json" {
		t.Errorf("expected JSON from StatusHandler, got headers %v and body %s", response.Header(), response.Body)
	}
	output := fmt.Sprint(response.Body, pod.Metrics(), pod.Logs(), in.ListEvents(""))
	managedData := in.Secret().Data
	for _, key := range [][]byte{keyPair["tls.key"], managedData["tls.key"], managedData["ca.key"]} {
		for _, fragment := range []string{
			"-----BEGIN", strings.Split(string(key), "\n")[1], base64.StdEncoding.EncodeToString(key),
		} {
			if strings.Contains(output, fragment) {
				t.Errorf("the output contains private key data:\n%s", output)
			}
		}
	}
}

// At this verbosity client-go logs the body of each request and response.
func TestPrivateKey_AbsentFromLogAtMaxVerbosity(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating)
	pod := operator.StartProcess(in, newShortSettleOptions(in), operator.Options{Args: []string{"-v=10"}})
	pod.WaitReady()
	in.WaitForEvents("Issued", 1) // After a slow first write, the pod is ready before its Secret exists.
	initialData := in.Secret().Data
	rotateAndWaitForNewCA(in, "1", pod.Addr)
	log := pod.Logs()
	if !strings.Contains(log, "Certificate is ready") {
		t.Fatalf("the log does not report that the certificate is ready:\n%s", log)
	}
	for _, key := range [][]byte{initialData["ca.key"], initialData["tls.key"], in.Secret().Data["ca.key"]} {
		if strings.Contains(log, base64.StdEncoding.EncodeToString(key)[40:120]) {
			t.Error("the log contains a private key")
		}
	}
}
