package controller

import (
	"crypto/x509"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strconv"
	"testing"
	"time"

	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/pki/pkitest"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
	"github.com/hookcert/hookcert/internal/trust"
)

// indexContent is the content of a bundleIndex, independent of its order.
type indexContent struct {
	bundles        map[trust.BundleInUse]bool
	roots          map[string]bool
	hosts          map[string]bool
	unrevoked      string
	referenceCount int
}

func newIndexContent() indexContent {
	return indexContent{bundles: map[trust.BundleInUse]bool{}, roots: map[string]bool{}, hosts: map[string]bool{}}
}

// recomputeIndex returns what the index of set must contain at now, from a pass over all targets.
func recomputeIndex(set *targetSet, now time.Time) indexContent {
	content := newIndexContent()
	var unrevoked pki.KeyTimes
	for _, item := range set.items {
		if object := item.object.Object(); object.CallsServer() {
			content.referenceCount++
			unrevoked = unrevoked.Union(object.Unrevoked)
		}
		for _, entry := range item.object.Object().VerifiedEntries() {
			content.hosts[entry.Host] = true
			for _, root := range set.verifier.Roots(entry.Bundle) {
				content.roots[pki.Fingerprint(root)] = true
			}
		}
		for bundle := range item.history.InUse() {
			if !bundle.Until.IsZero() {
				if !bundle.Until.After(now) {
					continue
				}
				bundle.Until = replacedBundleTime
			}
			content.bundles[bundle] = true
		}
	}
	content.unrevoked = unrevoked.String()
	return content
}

func readIndex(t *testing.T, set *targetSet, result *reconcile.Result) indexContent {
	t.Helper()
	summary := set.summarize(result)
	content := newIndexContent()
	content.referenceCount = set.index.referenceCount
	content.unrevoked = summary.Unrevoked.String()
	for _, bundle := range summary.Bundles {
		content.bundles[bundle] = true
	}
	for _, root := range summary.Roots {
		content.roots[pki.Fingerprint(root)] = true
	}
	for _, host := range summary.Hosts {
		content.hosts[host] = true
	}
	if len(content.bundles) != len(summary.Bundles) || len(content.roots) != len(summary.Roots) ||
		len(content.hosts) != len(summary.Hosts) {
		t.Error("the summary contains a duplicate")
	}
	return content
}

func newRandomCRD(random *rand.Rand, roots []*x509.Certificate, now time.Time) *target.Target {
	selectRoots := func(oneIn int) []*x509.Certificate {
		return pki.Filter(roots, func(*x509.Certificate) bool { return random.IntN(oneIn) == 0 })
	}
	object := &target.Target{
		Ref:        target.CRD.Named("", fmt.Sprint("crd-", random.IntN(5))),
		SkipVerify: random.IntN(10) == 0,
		Settled:    pki.NewKeyTimes(selectRoots(8), now.Add(time.Second)),
		Unused:     pki.NewKeyTimes(selectRoots(8), now.Add(time.Minute)),
		Unrevoked:  pki.NewKeyTimes(selectRoots(8), start),
	}
	for range random.IntN(3) {
		object.Entries = append(object.Entries, target.Entry{
			Host:   fmt.Sprint("host-", random.IntN(3)),
			Bundle: target.NewBundle(pki.EncodeCertificates(selectRoots(2))),
		})
	}
	return object
}

func TestBundleIndex_MatchesRecomputation(t *testing.T) {
	var roots []*x509.Certificate
	for range 3 {
		roots = append(roots, pkitest.NewCA(t, start, day).Cert)
	}
	for seed := range uint64(10) {
		random := rand.New(rand.NewPCG(seed, 0))
		f := newFixture()
		f.settings.Targets = []resource.Ref{allCRDs, target.CRD.Named("", "crd-0")}
		set := f.newSyncedTargetSet(t)
		for eventIndex := range 300 {
			object := newRandomCRD(random, roots, f.loop.Time)
			object.ResourceVersion = strconv.Itoa(eventIndex + 2)
			eventTypes := []kube.EventType{
				kube.Changed, kube.Changed, kube.Changed, kube.Changed, kube.Deleted, kube.Listed,
			}
			f.notify(eventTypes[random.IntN(len(eventTypes))], object)
			f.loop.RunCallbacks()
			if random.IntN(3) == 0 {
				continue // One reconciliation follows several events.
			}
			f.loop.Time = f.loop.Time.Add(time.Duration(random.Int64N(int64(settle))))
			actual := readIndex(t, set, f.runUntilIdle(t, bindInput(set, targetInput{})))
			if expected := recomputeIndex(set, f.loop.Time); !reflect.DeepEqual(actual, expected) {
				t.Fatalf("seed %d, event %d: got %+v, expected %+v", seed, eventIndex, actual, expected)
			}
		}
	}
}
