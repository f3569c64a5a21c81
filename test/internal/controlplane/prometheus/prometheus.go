// Package prometheus runs a real Prometheus on loopback, and promtool.
package prometheus

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/client-go/rest"

	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/wait"
)

func findBinary(t scope.T, name string) string {
	t.Helper()
	path, err := exec.LookPath(filepath.Join(process.RepositoryRoot(t), ".cache", "bin", name))
	if err != nil {
		t.Fatalf("%s is not installed: run hack/install-prometheus.sh", name)
	}
	return path
}

// CheckMetrics returns the problems that promtool reports for the metrics text.
func CheckMetrics(t scope.T, text string) error {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), findBinary(t, "promtool"), "check", "metrics")
	cmd.Stdin = strings.NewReader(text)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("promtool check metrics: %w: %s", err, out)
	}
	return nil
}

// Server is a running Prometheus.
type Server struct{ addr, dir string }

// Target is a metrics server that is scraped over HTTPS, and verified.
type Target struct {
	Job, Addr, ServerName string
	Roots                 []byte
	// Interval is the scrape interval, and also the scrape timeout.
	Interval time.Duration
}

// SetRoots replaces the roots by which the target is verified, as the kubelet would a mounted file.
// The file differs each time, so Prometheus makes a new connection for its next scrape.
func (s *Server) SetRoots(t scope.T, roots []byte) {
	t.Helper()
	content := fmt.Appendf(nil, "# %s\n%s", rand.Text(), roots)
	scope.Must(t, os.WriteFile(filepath.Join(s.dir, "next.crt"), content, 0o600))
	scope.Must(t, os.Rename(filepath.Join(s.dir, "next.crt"), filepath.Join(s.dir, "target.crt")))
}

// Start scrapes target and the API server, and evaluates the rule file every second, until t ends.
func Start(t scope.T, rules []byte, target Target, api *rest.Config) *Server {
	t.Helper()
	dir := t.TempDir()
	s := &Server{addr: process.LoopbackAddr(process.ReservePort(t)), dir: dir}
	s.SetRoots(t, target.Roots)
	static := func(target string) []map[string][]string { return []map[string][]string{{"targets": {target}}} }
	config, err := json.Marshal(map[string]any{
		"global":     map[string]string{"evaluation_interval": "1s"},
		"rule_files": []string{"rules.yaml"},
		"scrape_configs": []map[string]any{
			{
				"job_name": target.Job, "static_configs": static(target.Addr), "scheme": "https", "enable_http2": false,
				"scrape_interval": target.Interval.String(),
				"tls_config":      map[string]string{"ca_file": "target.crt", "server_name": target.ServerName},
			},
			{
				"job_name": "apiserver", "static_configs": static(strings.TrimPrefix(api.Host, "https://")), "scheme": "https",
				"scrape_interval": "3s",
				"tls_config":      map[string]string{"ca_file": "ca.crt"},
				"authorization":   map[string]string{"credentials": api.BearerToken},
			},
		},
	})
	scope.Must(t, err)
	scope.Must(t, os.WriteFile(filepath.Join(dir, "config.yaml"), config, 0o600))
	scope.Must(t, os.WriteFile(filepath.Join(dir, "ca.crt"), api.CAData, 0o600))
	scope.Must(t, os.WriteFile(filepath.Join(dir, "rules.yaml"), rules, 0o600))
	process.Start(t, findBinary(t, "prometheus"), []string{
		"--config.file=" + filepath.Join(dir, "config.yaml"), "--storage.tsdb.path=" + filepath.Join(dir, "data"),
		"--web.listen-address=" + s.addr,
		"--log.level=debug", // Only this level logs why a scrape failed.
	}, nil)
	return s
}

// Query returns the labels of each series in the result of an instant query.
func (s *Server) Query(expr string) ([]map[string]string, error) {
	var data struct {
		Result []struct{ Metric map[string]string }
	}
	err := s.get("query?query="+url.QueryEscape(expr), &data)
	var series []map[string]string
	for _, result := range data.Result {
		series = append(series, result.Metric)
	}
	return series, err
}

// WaitForSeries waits until the result of an instant query has a series.
func (s *Server) WaitForSeries(t scope.T, expr string) {
	t.Helper()
	wait.Until(t, "there is data for "+expr, func() error {
		if series, err := s.Query(expr); len(series) == 0 {
			return errors.Join(errors.New("no series"), err)
		}
		return nil
	})
}

// Alert is an alert that is pending or firing.
type Alert struct {
	State               string
	Labels, Annotations map[string]string
}

// Alerts returns the active alerts.
func (s *Server) Alerts() ([]Alert, error) {
	var data struct{ Alerts []Alert }
	err := s.get("alerts", &data)
	return data.Alerts, err
}

func (s *Server) get(path string, data any) error {
	resp, err := (&http.Client{Timeout: wait.DefaultTimeout}).Get("http://" + s.addr + "/api/v1/" + path)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	response := struct {
		Error string
		Data  any
	}{Data: data}
	if err := json.NewDecoder(resp.Body).Decode(&response); err != nil {
		return fmt.Errorf("%s: %w", resp.Status, err)
	}
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", resp.Status, response.Error)
	}
	return nil
}
