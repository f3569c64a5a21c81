# The benchmark against peers; see docs/testing.md.

BENCH := $(CURDIR)/.cache/bench
# The peers to build and run beside the floor and hookcert.
BENCHPEERS ?= cert-controller,knative

# Knative pins other versions of Kubernetes, which lint would take minutes to compile.
MODULES := $(filter-out ./test/bench/knative,$(MODULES))

# Knative's server listens on every address, so it runs only in a network
# namespace that has nothing but loopback. Without one, it is skipped.
ISOLATE := unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' --

.PHONY: bench-build
bench-build:
	go build -C test/bench -o $(BENCH)/ . ./operators/...
ifneq ($(findstring knative,$(BENCHPEERS)),)
	go build -C test/bench/knative -o $(BENCH)/ .
endif

.PHONY: bench
bench: control-plane bench-build ## Measure hookcert beside its peers. BENCHFLAGS="-scenarios=start -runs=5" does less.
	@if $(ISOLATE) true 2>/dev/null; then exec $(ISOLATE) $(BENCH)/bench -peers=$(BENCHPEERS) $(BENCHFLAGS); else exec $(BENCH)/bench -peers=$(BENCHPEERS) $(BENCHFLAGS); fi

CHECKS += bench-check

.PHONY: bench-check
bench-check: ## Test the benchmark's comparisons.
	go test -C test/bench .
