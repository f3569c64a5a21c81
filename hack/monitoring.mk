# The shipped alerts.

CHECKS += alerts-check

.PHONY: prometheus
prometheus:
	@hack/install-prometheus.sh

# A PrometheusRule's spec is a rule file.
.PHONY: alerts-check
alerts-check: prometheus ## Test the shipped alerts with promtool.
	@sed '1,/^spec:/d' example-operator/config/prometheus/rules.yaml >.cache/rules.yaml
	$(BIN)/promtool check rules .cache/rules.yaml
	$(BIN)/promtool test rules test/alerts/cases.yaml
