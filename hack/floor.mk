# The root module requires old versions of controller-runtime and the Kubernetes release modules, so that it forces
# no operator through an upgrade of those. CHANGELOG.md has the reason.

CHECKS += floor-check

MINIMUM_VERSIONS := sigs.k8s.io/controller-runtime@v0.20.4 \
	$(patsubst %,k8s.io/%@v0.32.13,api apiextensions-apiserver apimachinery client-go component-helpers)

.PHONY: floor-check
floor-check: check-minimum-versions ## Build and unit-test with the minimum versions of controller-runtime and Kubernetes.
	go build ./...
	go test -vet=off ./...

# Go selects the highest version that any module requires, so an upgrade of another library can raise these.
.PHONY: check-minimum-versions
check-minimum-versions:
	@for expected in $(MINIMUM_VERSIONS); do \
		selected=$$(go list -m -f '{{.Path}}@{{.Version}}' "$${expected%@*}"); \
		[[ $$selected == "$$expected" ]] || { echo "go.mod selects $$selected, and must select $$expected."; exit 1; }; \
	done
