package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	goruntime "runtime"
	"slices"
	"sort"
	"time"

	"github.com/go-logr/logr"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/webhookserver"
)

const (
	// maxDefaulterRatio limits WithDefaulter's CPU time, relative to the stock defaulter's.
	maxDefaulterRatio = 1
	// bytesPerSample is the total size of the requests in one sample, unless one request is larger.
	// Short samples keep the two that are compared close together in time.
	bytesPerSample = 100_000
	// timePerRun, multiplied by -runs, is the minimum time for which each row is sampled.
	timePerRun = 80 * time.Millisecond
	// noChange describes the defaulters that do not modify the object.
	noChange = "no change"
)

// objectSizes are the approximate sizes in bytes of the objects that are defaulted.
var objectSizes = []int{1_000, 1_000_000}

// namedDefaulter is a defaulter with a description for the table.
type namedDefaulter[T runtime.Object] struct {
	description string
	apply       func(T)
}

func (d namedDefaulter[T]) Default(_ context.Context, obj T) error {
	d.apply(obj)
	return nil
}

var podDefaulters = []namedDefaulter[*corev1.Pod]{
	{noChange, func(*corev1.Pod) {}},
	{"adds a container and a label", func(pod *corev1.Pod) {
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: "proxy", Image: "example.com/proxy:1"})
		pod.Labels["example.com/injected"] = "true"
	}},
	{"prepends a variable and adds an annotation", func(pod *corev1.Pod) {
		app := &pod.Spec.Containers[0]
		app.Env = slices.Insert(app.Env, 0, corev1.EnvVar{Name: "PROXY", Value: "localhost:8080"})
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, "example.com/injected", "true")
	}},
}

// measureDefaulter calls WithDefaulter's webhook in this process, without HTTP. The
// floor is controller-runtime's admission.WithDefaulter.
func (b *benchmark) measureDefaulter(t scope.T) {
	// Until a logger is set, controller-runtime retains each request's logger, which grows the heap.
	log.SetLogger(logr.Discard())
	for _, size := range objectSizes {
		compareDefaulters(b, t, "Pod", encodeWithSize(t, size, newPod), podDefaulters)
		for _, shape := range widgetShapes {
			raw := encodeWithSize(t, size, func(n int) any { return newWidget(shape.newSpec(n)) })
			compareDefaulters(b, t, "typed, "+shape.name, raw, typedDefaulters)
			compareDefaulters(b, t, "unstructured, "+shape.name, raw, unstructuredDefaulters)
		}
		raw := encodeWithSize(t, size, func(n int) any { return newWidget(newRandomSpec(b.seed, n)) })
		compareDefaulters(b, t, fmt.Sprint("unstructured, random with seed ", b.seed), raw, unstructuredDefaulters)
	}
}

// compareDefaulters adds a row for each of defaulters, applied to the object raw.
func compareDefaulters[T runtime.Object](
	b *benchmark, t scope.T, objectName string, raw []byte, defaulters []namedDefaulter[T],
) {
	scheme := runtime.NewScheme()
	scope.Must(t, corev1.AddToScheme(scheme))
	scheme.AddKnownTypeWithName(widgetKind, &widget{})
	req := admission.Request{Operation: admissionv1.Create, Object: runtime.RawExtension{Raw: raw}}
	for _, defaulter := range defaulters {
		hooks := map[string]*admission.Webhook{
			floor:    admission.WithDefaulter(scheme, defaulter),
			hookcert: webhookserver.WithDefaulter(scheme, defaulter),
		}
		title := fmt.Sprintf("Defaulter CPU time: %s, %d KB, %s, µs", objectName, len(raw)/1000, defaulter.description)
		cpuTime := b.table.add(title, 0)
		// A call that changes nothing has the ratio closest to the limit, so it needs the most samples.
		minRunCount := b.reducedRunCount(3)
		if defaulter.description == noChange {
			minRunCount = b.extendedRunCount()
		}
		deadline := time.Now().Add(time.Duration(b.runCount) * timePerRun)
		for run := 0; run < minRunCount || time.Now().Before(deadline); run++ {
			interleave(1, b.contendersExcept(certController, knative), func(c *contender) {
				cpuTime.record(c, measureHandle(t, hooks[c.name], req))
			})
		}
		cpuTime.compareRatio(cpuTime.samples[floor], "stock", maxDefaulterRatio)
	}
}

// measureHandle returns the mean CPU time of hook.Handle in µs, including concurrent garbage collection.
func measureHandle(t scope.T, hook *admission.Webhook, req admission.Request) float64 {
	callCount := max(1, bytesPerSample/len(req.Object.Raw))
	goruntime.GC() // A sample must not include the collection of the previous sample's garbage.
	start := readCPUTime(t, os.Getpid())
	for range callCount {
		if resp := hook.Handle(t.Context(), req); !resp.Allowed {
			t.Fatalf("the defaulter denied the request: %v", resp.Result)
		}
	}
	return float64((readCPUTime(t, os.Getpid()) - start).Microseconds()) / float64(callCount)
}

// encodeWithSize returns the JSON of newObject(n), for the smallest n that gives at least size bytes.
func encodeWithSize(t scope.T, size int, newObject func(n int) any) []byte {
	encode := func(n int) []byte {
		raw, err := json.Marshal(newObject(n))
		scope.Must(t, err)
		return raw
	}
	upperBound := 1
	for len(encode(upperBound)) < size {
		upperBound *= 2
	}
	return encode(sort.Search(upperBound, func(n int) bool { return len(encode(n)) >= size }))
}

// newPod returns a Pod that has n annotations, n volumes, and three containers
// with n variables and a third of the mounts each.
func newPod(n int) any {
	pod := corev1.Pod{
		APIVersion: "v1", Kind: "Pod",
		Namespace: "shop", Name: "web", Labels: map[string]string{"app": "web"},
	}
	requests := corev1.ResourceList{"cpu": resource.MustParse("100m"), "memory": resource.MustParse("64Mi")}
	for _, name := range []string{"app", "cache", "logs"} {
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{
			Name: name, Image: "example.com/" + name + ":1",
			Ports:     []corev1.ContainerPort{{ContainerPort: 8080, Protocol: corev1.ProtocolTCP}},
			Resources: corev1.ResourceRequirements{Requests: requests},
		})
	}
	for i := range n {
		name := fmt.Sprintf("setting-%04d", i)
		directory := "/etc/web/" + name
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, "example.com/"+name, "the value of "+name)
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, Secret: &corev1.SecretVolumeSource{
			SecretName: name, Items: []corev1.KeyToPath{{Key: "config.yaml", Path: "config.yaml"}},
		}})
		for j := range pod.Spec.Containers {
			c := &pod.Spec.Containers[j]
			c.Env = append(c.Env, corev1.EnvVar{Name: fmt.Sprintf("SETTING_%04d", i), Value: directory + "/config.yaml"})
			if i%len(pod.Spec.Containers) == j {
				mount := corev1.VolumeMount{Name: name, MountPath: directory, ReadOnly: true}
				c.VolumeMounts = append(c.VolumeMounts, mount)
			}
		}
	}
	return pod
}

var typedDefaulters = []namedDefaulter[*widget]{
	{noChange, func(*widget) {}},
	{"sets one field", func(w *widget) { w.Spec.Mode = "auto" }},
	{"sets a field in every object", func(w *widget) { w.Spec.setModes() }},
}

var unstructuredDefaulters = []namedDefaulter[*unstructured.Unstructured]{
	{noChange, func(*unstructured.Unstructured) {}},
	{"sets one field", func(u *unstructured.Unstructured) { u.Object["spec"].(object)["mode"] = "auto" }},
	{"sets a field in every object", func(u *unstructured.Unstructured) { setUnstructuredModes(u.Object["spec"]) }},
}
