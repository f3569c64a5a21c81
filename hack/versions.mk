# The tests on other versions of Kubernetes. Only kube-apiserver and
# kube-controller-manager change: etcd and kubectl are those of `make test`.

CHECKS += oldest-check

OLDEST := 1.22
VERSIONS ?= $(OLDEST) 1.29 1.34 1.38

.PHONY: test-versions
test-versions: test-dependencies ## Run the end-to-end and fault tests on each of VERSIONS (1.22 1.29 1.34 1.38).
	@failed=; \
	for version in $(VERSIONS); do hack/test-version.sh $$version $(TESTFLAGS) ./e2e/... ./faults || failed+=" $$version"; done; \
	[[ -z $$failed ]] || { echo "The tests failed on Kubernetes$$failed."; exit 1; }

# These cover a cold start, RBAC by name and its advice, rotation and revocation under load, and a restore.
OLDEST_TESTS := \
	TestStartup_AllTargetKindsReachAllReplicas \
	TestStartup_ConcurrentReplicasConvergeOnOneCA \
	TestPermissions_SufficientAndMinimal/self-signed \
	TestRevocation_RemovesOtherRootsUnderLoad \
	TestRecovery_SecretRestoredFromMemory

.PHONY: oldest-check
oldest-check: control-plane ## Run a few of those tests on the oldest supported Kubernetes.
	@EXPECT="$(OLDEST_TESTS)" hack/test-version.sh $(OLDEST) $(TESTFLAGS) -run "$$(tr ' ' '|' <<<'$(OLDEST_TESTS)')" ./e2e/library ./faults
