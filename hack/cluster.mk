# The suite that runs the example as real pods; see docs/testing.md.

NODE := $(CURDIR)/hack/node/node.sh
IMAGE ?= example-operator:v0.1.0
CLUSTERFLAGS ?=

PODS_TEST := $(BIN)/pods.test -test.v -test.timeout=1h -image=$(IMAGE)
# ON_NODE starts the node for the command that follows it, and stops the node afterwards.
ON_NODE := trap '$(NODE) down' EXIT; $(NODE) up; cd test/pods; $(NODE) run
NODE_CONTEXT := -context=kubernetes-super-admin@kubernetes

.PHONY: pods-build
pods-build:
	@hack/install.sh kubectl
	go build -o $(BIN)/kubectl-hookcert ./cmd/kubectl-hookcert
	go test -C test -vet=off -tags cluster -c -o $(BIN)/pods.test ./pods

.PHONY: node-image
node-image:
	$(NODE) setup
	CGO_ENABLED=0 go build -o .cache/example-operator ./example-operator
	$(NODE) image $(IMAGE) .cache/example-operator

.PHONY: test-cluster
test-cluster: pods-build $(if $(CONTEXT),,node-image) ## Test real pods on a node of our own, which needs root, or on CONTEXT=name, which must have IMAGE.
	@hack/install.sh helm helm3
ifdef CONTEXT
	cd test/pods && $(PODS_TEST) -test.skip=ServiceServingSigner -context=$(CONTEXT) $(CLUSTERFLAGS)
else
	$(ON_NODE) $(PODS_TEST) -test.skip=ServiceServingSigner $(NODE_CONTEXT) -inside-node $(CLUSTERFLAGS)
endif

.PHONY: test-signer
test-signer: export NODE_PROGRAMS := $(CURDIR)/.cache/kubernetes/1.38
test-signer: pods-build node-image ## Test the manual's recipe for the Service signer, on a node with Kubernetes 1.38. It needs root.
	@hack/install.sh --kubernetes 1.38 kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet
	$(ON_NODE) $(PODS_TEST) -test.run=ServiceServingSigner $(NODE_CONTEXT) -inside-node

.PHONY: bench-cluster
bench-cluster: pods-build ## Measure the time from kubectl apply to the first admitted call, in real pods. It needs root.
	$(NODE) setup
	CGO_ENABLED=0 go build -C test/bench -o $(BENCH)/static/ ./operators/...
	for name in floor hookcert cert-controller; do $(NODE) image $$name:1 $(BENCH)/static/$$name; done
	$(ON_NODE) $(BIN)/pods.test -test.run='^$$' -test.bench=StartUp -test.benchtime=15x $(NODE_CONTEXT)
