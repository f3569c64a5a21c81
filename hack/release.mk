# The workflows, and the search for known vulnerabilities.

CHECKS += workflow-check

.PHONY: workflow-check
workflow-check: ## Lint the GitHub workflows.
	@hack/install.sh actionlint
	$(BIN)/actionlint

# The plugin is built as in .goreleaser.yaml: from the root module, with the versions in its go.mod.
# The library is scanned in that module too, since those versions are the minimum that an operator links.
.PHONY: vulnerabilities
vulnerabilities: ## Run govulncheck on the plugin's binary and the library. It needs Go's vulnerability database.
	@hack/install.sh govulncheck
	CGO_ENABLED=0 go build -trimpath -ldflags=-w -o .cache/release/ ./cmd/kubectl-hookcert
	$(BIN)/govulncheck $(VULNFLAGS) -mode=binary .cache/release/kubectl-hookcert
	$(BIN)/govulncheck $(VULNFLAGS) ./bootstrap ./webhookserver
