package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator/probe"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

const (
	// A large CRD's schema has largeFieldCount fields with descriptionSize bytes each, for 50 KiB of JSON.
	// A small CRD's schema has one such field.
	largeFieldCount = 100
	descriptionSize = 468

	// maxScalingRatio limits the CPU time for ten times as many targets.
	maxScalingRatio = 12
	// maxNamedTargetsMiB limits the peak resident set with named targets.
	maxNamedTargetsMiB = 100
)

// The values of -crd-sizes.
const (
	smallCRDs = "small"
	largeCRDs = "large"
)

// targetSelection is how --webhook-cert-targets selects the CRDs.
type targetSelection string

const (
	selectByName targetSelection = "named"
	selectByKind targetSelection = "by kind"
)

var targetSelections = []targetSelection{selectByName, selectByKind}

// targetCluster is a cluster with a fixed number of conversion CRDs. Each number has its
// own cluster, so that the two can be measured alternately: a watch by kind sees every CRD.
type targetCluster struct {
	namespace
	// description names the CRDs in the table, such as "100 small CRDs".
	description string
	// lastInstallation is the hookcert installation whose root was injected last.
	lastInstallation *installation
}

// clusterPair is two clusters whose CRDs have the same size. many has ten times as many as few.
type clusterPair struct{ few, many *targetCluster }

// measureTargets measures how hookcert's cost grows with the number of targets.
func (b *benchmark) measureTargets(t scope.T) {
	var pairs []clusterPair
	for _, size := range b.crdSizes {
		fieldCount := 1
		runCount := b.reducedRunCount(5)
		if size == largeCRDs {
			fieldCount = largeFieldCount
			runCount = b.reducedRunCount(10)
		}
		few := newTargetCluster(t, b.targetCount/10, size, fieldCount)
		if size == largeCRDs {
			b.measureTargetPeers(t, few)
		}
		many := newTargetCluster(t, b.targetCount, size, fieldCount)
		for _, selection := range targetSelections {
			b.measureTargetStart(t, few, many, selection, runCount)
		}
		pairs = append(pairs, clusterPair{few, many})
	}
	b.measureTargetIdle(t, pairs)
}

func newTargetCluster(t scope.T, crdCount int, sizeName string, fieldCount int) *targetCluster {
	c := &targetCluster{namespace: newNamespace(t), description: fmt.Sprintf("%d %s CRDs", crdCount, sizeName)}
	c.createCRDs(t, crdCount, fieldCount)
	return c
}

// measureTargetPeers compares a cold start with the floor's and cert-controller's. It is called for the smaller
// cluster only, because cert-controller would add minutes. Knative's conversion controller needs
// Go types for each CRD, so it is not run.
func (b *benchmark) measureTargetPeers(t scope.T, cluster *targetCluster) {
	injectionTime := b.table.add("Time to inject into "+cluster.description+", beside the peers, s", 2)
	peakMemory := b.table.add("Peak resident memory with "+cluster.description+", beside the peers, MiB", 1)
	for _, c := range b.contenders {
		evictFromPageCache(t, c.binary)
	}
	interleave(b.reducedRunCount(5), b.contendersExcept(knative), func(c *contender) {
		runScoped(t, func(t scope.T) {
			s := cluster.install(t, c)
			if c.name == floor {
				p := s.startPod()
				p.waitUntilAdmitted()
				peakMemory.record(c, p.readIdleMemory(peakResidentSetField))
				return
			}
			p, elapsed := s.injectIntoCRDs()
			injectionTime.record(c, elapsed.Seconds())
			peakMemory.record(c, p.readIdleMemory(peakResidentSetField))
			p.verifyCRDs()
		})
	})
	peakMemory.compareDifference(peakMemory.samples[floor], floor, noLimit)
	// Each installation added its root. Both clusters must start with equal bundles.
	cluster.clearBundles(t)
}

// measureTargetStart measures a cold start of hookcert on both clusters. The CPU time
// includes the settle period after the last write, in which each target is evaluated again.
func (b *benchmark) measureTargetStart(t scope.T, few, many *targetCluster, selection targetSelection, runCount int) {
	c := b.hookcertContender()
	evictFromPageCache(t, c.binary)
	type measurements struct{ cpuTime, injectionTime, peakMemory *measurement }
	clusters := []*targetCluster{few, many}
	results := map[*targetCluster]measurements{}
	for _, cluster := range clusters {
		title := fmt.Sprintf("%s, %s", cluster.description, selection)
		results[cluster] = measurements{
			cpuTime:       b.table.add("CPU time at start with "+title+", ms", 0),
			injectionTime: b.table.add("Time to inject into "+title+", s", 2),
			peakMemory:    b.table.add("Peak resident memory with "+title+", MiB", 1),
		}
	}
	interleave(runCount, clusters, func(cluster *targetCluster) {
		s := cluster.install(t, c)
		s.selectTargets(selection)
		p, elapsed := s.injectIntoCRDs()
		wait.Sleep(t, settleDelay-idleMemoryDelay)
		result := results[cluster]
		result.injectionTime.record(c, elapsed.Seconds())
		result.peakMemory.record(c, p.readIdleMemory(peakResidentSetField))
		result.cpuTime.recordMillis(c, p.readCPUTime())
		p.verifyCRDs()
		cluster.lastInstallation = s
	})
	results[many].cpuTime.compareRatio(results[few].cpuTime.samples[hookcert], few.description, maxScalingRatio)
	results[many].injectionTime.compareRatio(results[few].injectionTime.samples[hookcert], few.description, noLimit)
	if selection == selectByName {
		results[many].peakMemory.compareMaximum(maxNamedTargetsMiB)
	}
}

// measureTargetIdle measures the CPU time of pods whose targets are in sync. One pod for each
// cluster and selection runs during the same period, so a change in the machine's speed affects all of them.
func (b *benchmark) measureTargetIdle(t scope.T, pairs []clusterPair) {
	type idlePod struct {
		*pod
		cluster      *targetCluster
		selection    targetSelection
		cpuTime      *measurement
		startCPUTime time.Duration
	}
	startIdlePod := func(cluster *targetCluster, selection targetSelection) *idlePod {
		cluster.lastInstallation.selectTargets(selection)
		p := cluster.lastInstallation.startPod()
		p.waitUntilReady()
		title := fmt.Sprintf("CPU time in %s idle with %s, %s, ms", b.idlePeriod, cluster.description, selection)
		return &idlePod{pod: p, cluster: cluster, selection: selection, cpuTime: b.table.add(title, 1)}
	}
	var pods []*idlePod
	for _, pair := range pairs {
		for _, selection := range targetSelections {
			pods = append(pods, startIdlePod(pair.few, selection), startIdlePod(pair.many, selection))
		}
	}
	wait.Sleep(t, settleDelay)
	for _, p := range pods {
		p.startCPUTime = p.readCPUTime()
	}
	wait.Sleep(t, b.idlePeriod)
	for _, p := range pods {
		p.cpuTime.recordMillis(b.hookcertContender(), p.readCPUTime()-p.startCPUTime)
	}
	for pair := range slices.Chunk(pods, 2) {
		few := pair[0]
		many := pair[1]
		many.cpuTime.compareRatio(few.cpuTime.samples[hookcert], few.cluster.description, maxScalingRatio)
		if many.selection == selectByName {
			peakMemory := b.table.add("Peak resident memory after a restart with "+many.cluster.description+", named, MiB", 1)
			peakMemory.record(b.hookcertContender(), many.readIdleMemory(peakResidentSetField))
			peakMemory.compareMaximum(maxNamedTargetsMiB)
		}
	}
}

// selectTargets sets --webhook-cert-targets for the pods that start from now on.
func (s *installation) selectTargets(selection targetSelection) {
	const prefix = "--webhook-cert-targets="
	targets := "crd"
	if selection == selectByName {
		targets = "crd/" + strings.Join(s.crds, ",crd/")
	}
	s.args = slices.DeleteFunc(s.args, func(arg string) bool { return strings.HasPrefix(arg, prefix) })
	s.args = append(s.args, prefix+targets)
}

// clearBundles removes the caBundle, and the annotations that describe it, from every CRD.
func (n namespace) clearBundles(t scope.T) {
	patch := client.RawPatch(types.MergePatchType, []byte(
		`{"metadata":{"annotations":null},"spec":{"conversion":{"webhook":{"clientConfig":{"caBundle":null}}}}}`))
	for _, name := range n.crds {
		scope.Must(t, n.client().Patch(t.Context(), &apiextensionsv1.CustomResourceDefinition{Name: name}, patch))
	}
}

// injectIntoCRDs starts a replica, and waits until every CRD's spec has changed.
// It watches only metadata, so that it takes little CPU time from the pod and the API server.
func (s *installation) injectIntoCRDs() (*pod, time.Duration) {
	ctx, cancel := context.WithTimeout(s.t.Context(), 5*wait.DefaultTimeout)
	defer cancel()
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinitionList"))
	scope.Must(s.t, s.client().List(ctx, list))
	pendingGenerations := map[string]int64{}
	for _, crd := range list.Items {
		pendingGenerations[crd.Name] = crd.Generation
	}
	// The API server closes a watch that falls behind in a burst of writes, so this one resumes.
	changes, err := watchtools.NewRetryWatcherWithContext(ctx, list.ResourceVersion, &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return s.client().Watch(ctx, list, &client.ListOptions{Raw: &options})
		},
	})
	scope.Must(s.t, err)
	defer changes.Stop()

	p := s.startPod()
	for event := range changes.ResultChan() {
		crd, ok := event.Object.(*metav1.PartialObjectMetadata)
		if !ok {
			s.t.Fatalf("the watch on the CRDs failed: %v", apierrors.FromObject(event.Object))
		}
		if crd.Generation > pendingGenerations[crd.Name] {
			delete(pendingGenerations, crd.Name)
		}
		if len(pendingGenerations) == 0 {
			return p, time.Since(p.startTime)
		}
	}
	s.t.Fatalf("timed out before %s updated the last %d CRDs", s.contender.name, len(pendingGenerations))
	return nil, 0
}

// verifyCRDs stops the replica, and checks that each CRD's caBundle verifies the served chain.
func (p *pod) verifyCRDs() {
	s := p.installation
	chain := p.waitForChain()
	p.stop()
	var list apiextensionsv1.CustomResourceDefinitionList
	scope.Must(s.t, s.client().List(s.t.Context(), &list))
	for _, crd := range list.Items {
		scope.Must(s.t, testpki.VerifyChain(chain, crd.Spec.Conversion.Webhook.ClientConfig.CABundle, s.host()))
	}
}

// createCRDs creates crdCount CRDs with fieldCount schema fields each, and waits until all are established.
func (n *namespace) createCRDs(t scope.T, crdCount, fieldCount int) {
	var group errgroup.Group
	group.SetLimit(4)
	for i := 0; i < crdCount && t.Context().Err() == nil; i++ {
		crd := n.newCRD(fmt.Sprintf("g%d.hookcert.test", i), fieldCount)
		n.crds = append(n.crds, crd.Name)
		group.Go(func() error { return n.client().Create(t.Context(), crd) })
	}
	scope.Must(t, group.Wait())
	for _, name := range n.crds {
		wait.UntilWithTimeout(t, 5*wait.DefaultTimeout, name+" is established", func() error {
			var crd apiextensionsv1.CustomResourceDefinition
			if err := n.client().Get(t.Context(), client.ObjectKey{Name: name}, &crd); err != nil {
				return err
			}
			for _, c := range crd.Status.Conditions {
				if c.Type == apiextensionsv1.Established && c.Status == apiextensionsv1.ConditionTrue {
					return nil
				}
			}
			return fmt.Errorf("status.conditions is %v", crd.Status.Conditions)
		})
	}
}

func (n namespace) newCRD(group string, fieldCount int) *apiextensionsv1.CustomResourceDefinition {
	schema := &apiextensionsv1.JSONSchemaProps{Type: "object", Properties: map[string]apiextensionsv1.JSONSchemaProps{}}
	for i := range fieldCount {
		schema.Properties[fmt.Sprintf("field%02d", i)] = apiextensionsv1.JSONSchemaProps{
			Type: "string", Description: strings.Repeat("x", descriptionSize),
		}
	}
	newVersion := func(
		name string, schema *apiextensionsv1.JSONSchemaProps,
	) apiextensionsv1.CustomResourceDefinitionVersion {
		return apiextensionsv1.CustomResourceDefinitionVersion{
			Name: name, Served: true, Storage: name == "v1",
			Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: schema},
		}
	}
	return &apiextensionsv1.CustomResourceDefinition{
		Name: "widgets." + group,
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: group, Scope: apiextensionsv1.NamespaceScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: "Widget", Plural: "widgets"},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{
				newVersion("v1", schema), newVersion("v2", &apiextensionsv1.JSONSchemaProps{Type: "object"}),
			},
			Conversion: &apiextensionsv1.CustomResourceConversion{
				Strategy: apiextensionsv1.WebhookConverter,
				Webhook: &apiextensionsv1.WebhookConversion{
					ConversionReviewVersions: []string{"v1"},
					ClientConfig: &apiextensionsv1.WebhookClientConfig{Service: &apiextensionsv1.ServiceReference{
						Namespace: n.name, Name: serviceName, Path: new(probe.ConvertPath),
					}},
				},
			},
		},
	}
}
