package simulation

import (
	"encoding/json"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/resource"
)

var secretRef = resource.Secrets.Named("ns", "webhook-cert")

// cluster simulates etcd, and API servers that observe its changes after a lag.
type cluster struct {
	sim      *simulator
	revision int
	objects  map[resource.Ref]*storedObject
	servers  []*apiServer
	// backups are the Secrets that replicas have written.
	backups []*corev1.Secret
	// writeCount counts the replicas' write attempts.
	writeCount int

	// The end times of the active faults.
	flakyUntil, downUntil, hangUntil time.Time
	// conflictUntil is, per object, the time until which concurrent updates make every write conflict.
	conflictUntil map[resource.Ref]time.Time
	rejections    map[resource.Ref]writeRejection
	// stripUntil is, per object, the time until which admission removes hookcert's annotations.
	stripUntil map[resource.Ref]time.Time
	// dateSkew is the offset of the Date header. clockSkew is the offset of the clock that verifies calls.
	dateSkew, clockSkew time.Duration
}

// writeRejection makes every write to an object fail with err before the time until.
type writeRejection struct {
	until time.Time
	err   error
}

// storedObject is one object, its change log, and its open watches.
type storedObject struct {
	// json is nil while the object does not exist.
	json    []byte
	version string
	created time.Time
	changes []change
	streams []*watchStream
}

// change is one watch event.
type change struct {
	kind     kube.EventType
	revision int
	at       time.Time
	json     []byte
}

// objectJSON returns the object after the change, or nil if the change is a deletion.
func (c change) objectJSON() []byte {
	if c.kind == kube.Deleted {
		return nil
	}
	return c.json
}

// apiServer caches the targets that it uses for webhook calls. The cache is behind etcd by lag.
type apiServer struct {
	lag     time.Duration
	targets map[resource.Ref]webhook
}

func newCluster(sim *simulator) *cluster {
	c := &cluster{
		sim:           sim,
		objects:       map[resource.Ref]*storedObject{},
		rejections:    map[resource.Ref]writeRejection{},
		stripUntil:    map[resource.Ref]time.Time{},
		conflictUntil: map[resource.Ref]time.Time{},
	}
	for _, lag := range []time.Duration{time.Millisecond, sim.randomDuration(settlePeriod * 3 / 5)} {
		c.servers = append(c.servers, &apiServer{lag: lag, targets: map[resource.Ref]webhook{}})
	}
	for _, ref := range targetRefs {
		c.put(ref, buildTarget(ref, nil))
	}
	return c
}

// getObject returns the entry for ref. There is one target of each kind, so a ref without a name resolves to
// that target.
func (c *cluster) getObject(ref resource.Ref) *storedObject {
	if i := slices.IndexFunc(targetRefs, ref.Covers); i >= 0 {
		ref = targetRefs[i]
	}
	if c.objects[ref] == nil {
		c.objects[ref] = &storedObject{}
	}
	return c.objects[ref]
}

// put stores object, a JSON document, under ref. A nil object deletes ref.
func (c *cluster) put(ref resource.Ref, object []byte) {
	stored := c.getObject(ref)
	event := kube.Changed
	if object == nil {
		object = stored.json
		event = kube.Deleted
	}
	if object == nil {
		return
	}
	c.revision++
	stored.version = strconv.Itoa(c.revision)
	u := unstructured.Unstructured{Object: *decode[map[string]any](object)}
	if stored.json == nil {
		stored.created = c.sim.now.Add(c.clockSkew)
	}
	u.SetName(ref.Name)
	u.SetCreationTimestamp(metav1.NewTime(stored.created))
	u.SetResourceVersion(stored.version)
	stored.json = encode(u.Object)

	stored.changes = append(stored.changes, change{event, c.revision, c.sim.now, stored.json})
	if event == kube.Deleted {
		stored.json = nil
	}
	for _, watchStream := range stored.streams {
		watchStream.send(stored.changes[len(stored.changes)-1])
	}
	if slices.Contains(targetRefs, ref) {
		hook := c.getWebhook(ref)
		for _, server := range c.servers {
			c.sim.scheduleAfter(server.lag, func() { server.targets[ref] = hook })
		}
	}
}

// getSecret returns the managed Secret, or nil if it does not exist.
func (c *cluster) getSecret() *corev1.Secret {
	return decode[corev1.Secret](c.getObject(secretRef).json)
}

// editSecret applies edit to the managed Secret, if it exists.
func (c *cluster) editSecret(edit func(*corev1.Secret)) {
	secret := c.getSecret()
	if secret == nil {
		return
	}
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	edit(secret)
	c.put(secretRef, encode(secret))
}

// decode unmarshals raw. It returns nil if raw is nil.
func decode[T any](raw []byte) *T {
	if raw == nil {
		return nil
	}
	return must(kube.Decode[T](raw))
}

func encode(object any) []byte { return must(json.Marshal(object)) }

// must panics if err is not nil. It is for errors that only a bug in the simulation can cause.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
