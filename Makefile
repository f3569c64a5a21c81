# Every target installs what it needs into .cache/ (see hack/install.sh).

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := help

BIN := $(CURDIR)/.cache/bin

# The directories of the modules that hold Go code.
MODULES := $(filter-out ./tools%,$(shell find . -name go.mod -not -path './.cache/*' -exec dirname {} \; | sort))

# The targets that CI runs after lint and test. Files in hack/ append to it.
CHECKS :=

# Tests mostly wait, so more run at once than there are cores. Packages run one
# at a time, because each starts its own API server. make lint runs vet.
TESTFLAGS ?= -race -vet=off -p 1 -parallel 10 -timeout 20m

include $(wildcard hack/*.mk)

.PHONY: help
help: ## List the targets.
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sort | awk -F ':.*## ' '{printf "  %-16s %s\n", $$1, $$2}'

.PHONY: control-plane
control-plane:
	@hack/install.sh etcd kube-apiserver kube-controller-manager kubectl

.PHONY: test-dependencies
test-dependencies: control-plane prometheus
	@hack/install.sh helm
	@hack/compile-dependencies.sh github.com/hookcert/hookcert/... $(filter -race,$(TESTFLAGS))

# The module test names the newest supported dependencies, so the library's own
# tests run from there too. floor-check runs them with the oldest.
.PHONY: test
test: test-dependencies ## Run the unit, end-to-end and fault tests with the race detector.
	cd test && go test $(TESTFLAGS) github.com/hookcert/hookcert/...

.PHONY: lint
lint: ## Lint every module, tests included.
	@hack/install.sh golangci-lint
	for module in $(MODULES); do (cd $$module && $(BIN)/golangci-lint run --config $(CURDIR)/.golangci.yml); done

.PHONY: checks
checks: $(CHECKS) ## Run CI's checks other than lint and test.
