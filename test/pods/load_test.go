//go:build cluster

package pods

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	v1 "github.com/hookcert/hookcert/example-operator/api/v1"
	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

// A burst makes the API server open spare connections, and a pause leaves them idle.
// Constant load does neither, so it does not expose shutdown bugs.
const burstSize = 40

var burstIntervals = []time.Duration{
	300 * time.Millisecond, 3700 * time.Millisecond, 100 * time.Millisecond, 900 * time.Millisecond,
	50 * time.Millisecond, 1900 * time.Millisecond,
}

// burstLoad creates Workspaces as dry runs, in both versions and with no retry.
type burstLoad struct {
	client *http.Client
	host   string

	cancel  func()
	stopped chan struct{}
	mu      sync.Mutex
	result  fixture.LoadResult
}

func (c clusterClient) newBurstLoad() *burstLoad {
	c.Helper()
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(
		clientcmd.NewDefaultClientConfigLoadingRules(), &clientcmd.ConfigOverrides{CurrentContext: *kubeContext},
	).ClientConfig()
	scope.Must(c, err)
	config.Timeout = 40 * time.Second
	client, err := rest.HTTPClientFor(config)
	scope.Must(c, err)
	return &burstLoad{client: client, host: config.Host, stopped: make(chan struct{})}
}

// startBurstLoad sends bursts until stopAndWait is called, the test ends, or 30 minutes have elapsed.
func (c clusterClient) startBurstLoad() *burstLoad {
	c.Helper()
	b := c.newBurstLoad()
	ctx, stop := context.WithTimeout(c.Context(), 30*time.Minute)
	b.cancel = stop
	go func() {
		defer close(b.stopped)
		for i := 0; ctx.Err() == nil; i++ {
			var calls sync.WaitGroup
			for n := range burstSize {
				calls.Go(func() { b.recordResult(b.createWorkspace(c.Context(), n%2 == 0)) })
			}
			calls.Wait()
			select {
			case <-time.After(burstIntervals[i%len(burstIntervals)]):
			case <-ctx.Done():
			}
		}
	}()
	return b
}

// createWorkspace invokes the mutating and the validating webhook, and the conversion webhook if oldVersion is
// true.
func (b *burstLoad) createWorkspace(ctx context.Context, oldVersion bool) error {
	version := "v1"
	spec := `{"pod":{"image":"probe"}}`
	if oldVersion {
		version = "v1alpha1"
		spec = `{"image":"probe"}`
	}
	body := fmt.Sprintf(
		`{"apiVersion":"example.hookcert.io/%s","kind":"Workspace","metadata":{"name":"burst"},"spec":%s}`, version,
		spec,
	)
	request, err := http.NewRequestWithContext(
		ctx, http.MethodPost, b.host+"/apis/example.hookcert.io/"+version+"/namespaces/default/workspaces?dryRun=All",
		strings.NewReader(body),
	)
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := b.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	responseBody, err := io.ReadAll(response.Body)
	if err == nil &&
		(response.StatusCode != http.StatusCreated ||
			!strings.Contains(string(responseBody), `"`+v1.CreatorAnnotation+`":`) ||
			!strings.Contains(string(responseBody), `"image":"probe"`)) {
		err = fmt.Errorf("%s: %.400s", response.Status, responseBody)
	}
	return err
}

func (b *burstLoad) recordResult(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.result.Calls++
	if err != nil {
		b.result.Failures++
		if len(b.result.Errors) < 5 {
			b.result.Errors = append(b.result.Errors, fmt.Errorf("%s: %w", time.Now().Format("15:04:05.000"), err))
		}
	}
}

func (b *burstLoad) currentResult() fixture.LoadResult {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.result
}

func (b *burstLoad) stopAndWait() fixture.LoadResult {
	b.cancel()
	<-b.stopped
	return b.currentResult()
}

// runUnderLoad fails the test if a call fails while action runs.
func (c clusterClient) runUnderLoad(action func(*burstLoad)) {
	c.Helper()
	b := c.startBurstLoad()
	action(b)
	result := b.stopAndWait()
	c.Log(result)
	if err := result.Err(); err != nil {
		c.Error(err)
	}
}
