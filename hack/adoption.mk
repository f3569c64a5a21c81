# kubectl hookcert init on what the real generators scaffold. It downloads their dependencies, and builds both projects.

CHECKS += adoption-check

.PHONY: adoption-check
adoption-check: ## Scaffold projects with kubebuilder and operator-sdk, run init, and check what they build.
	@hack/install.sh kubebuilder operator-sdk helm kubectl
	go test -C test -tags adoption -count 1 -timeout 40m ./adoption
