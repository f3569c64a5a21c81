CHECKS += api-check

.PHONY: api-check
api-check: ## Refuse an incompatible change to the public API.
	@hack/install.sh apidiff
	hack/api.sh

.PHONY: api-record
api-record: ## Record the public API, after a compatible change.
	@hack/install.sh apidiff
	hack/api.sh --record
