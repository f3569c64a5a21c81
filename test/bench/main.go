// Command bench runs one minimal operator on hookcert, on its peers, and with
// no certificate management at all, in turn on a real API server. It prints a
// Markdown table with each measurement, its ratio to a baseline, and the limit for that ratio.
//
// Run it with `make bench`, which builds the operators. It needs Linux.
package main

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

// benchmark contains the settings and the results of one invocation.
type benchmark struct {
	contenders []*contender
	// runCount is the number of samples of a measurement. Slow scenarios take fewer.
	runCount int
	// secretCount is the number of unrelated Secrets in the memory scenario.
	secretCount int
	// targetCount is the larger of the two numbers of targets that are compared.
	targetCount int
	// crdSizes contains smallCRDs, largeCRDs or both.
	crdSizes []string
	// idlePeriod is the period over which idle CPU time is measured.
	idlePeriod time.Duration
	// seed determines the random custom resource of the defaulter scenario.
	seed  uint64
	table table
}

// scenario is a group of measurements that share their setup.
type scenario struct {
	name    string
	measure func(*benchmark, scope.T)
}

var scenarios = []scenario{
	{"rotation", (*benchmark).measureRotation},
	{"start", (*benchmark).measureStart},
	{"memory", (*benchmark).measureMemory},
	{"security", (*benchmark).measureSecurity},
	{"targets", (*benchmark).measureTargets},
	{"admission", (*benchmark).measureAdmission},
	{"defaulter", (*benchmark).measureDefaulter},
}

func main() {
	var b benchmark
	var names []string
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	selection := flag.String("scenarios", strings.Join(names, ","), "The scenarios to run.")
	peers := flag.String("peers", certController+","+knative, "The peers to run beside the floor and hookcert.")
	flag.IntVar(&b.runCount, "runs", 11, "The number of runs. Slow scenarios make a fraction of it.")
	flag.IntVar(&b.secretCount, "secrets", 20000, "The number of other Secrets to measure memory beside.")
	flag.IntVar(&b.targetCount, "targets", 1000, "The number of target CRDs. It is compared with a tenth as many.")
	crdSizes := flag.String("crd-sizes", smallCRDs+","+largeCRDs, "The sizes of CRD in the scenario targets.")
	flag.DurationVar(&b.idlePeriod, "idle", time.Minute,
		"The period over which idle CPU time is measured. A minute includes one bookmark for each watch.")
	flag.Uint64Var(&b.seed, "seed", rand.Uint64N(10000), "The seed of the random custom resource; random if unset.")
	flag.Parse()

	os.Exit(scope.Main(func(t scope.T) {
		if b.runCount < 1 || b.secretCount < 10 || b.targetCount < 10 || b.idlePeriod < time.Second {
			t.Fatalf("-runs must be at least 1, -secrets and -targets at least 10, and -idle at least 1s")
		}
		selected := strings.Split(*selection, ",")
		for _, name := range selected {
			if !slices.Contains(names, name) {
				t.Fatalf("unknown scenario %q: must be one of %s", name, strings.Join(names, ", "))
			}
		}
		b.crdSizes = strings.Split(*crdSizes, ",")
		for _, size := range b.crdSizes {
			if size != smallCRDs && size != largeCRDs {
				t.Fatalf("unknown size %q in -crd-sizes: must be %s or %s", size, smallCRDs, largeCRDs)
			}
		}
		b.contenders = newContenders(t, strings.Split(*peers, ","))
		defer func() { fmt.Print(b.table.formatMarkdown(b.contenders)) }()
		for _, s := range scenarios {
			if !slices.Contains(selected, s.name) || t.Context().Err() != nil {
				continue
			}
			startTime := time.Now()
			if scope.Main(func(t scope.T) { s.measure(&b, t) }) != 0 {
				t.Errorf("scenario %s is incomplete", s.name)
				continue
			}
			t.Logf("Measured %s in %s", s.name, time.Since(startTime).Round(time.Second))
		}
	}))
}

// runScoped runs body in a nested scope, so that the processes and objects that it creates end with it.
func runScoped(t scope.T, body func(scope.T)) {
	if scope.Main(body) != 0 {
		t.Fatalf("nested scope failed or was interrupted")
	}
}

// interleave calls measure for each of variants in each run. The order is random, so
// that no variant always follows the same other one.
func interleave[V any](runCount int, variants []V, measure func(V)) {
	for range runCount {
		for _, i := range rand.Perm(len(variants)) {
			measure(variants[i])
		}
	}
}

// reducedRunCount returns runCount divided by divisor, and at least 1, for a slow measurement.
func (b *benchmark) reducedRunCount(divisor int) int { return max(1, b.runCount/divisor) }

// extendedRunCount is the number of runs for a short measurement whose ratio is noisy.
func (b *benchmark) extendedRunCount() int { return 3 * b.runCount }
