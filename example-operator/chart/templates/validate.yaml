{{- /* hookcert.yaml checks the other values. */ -}}
{{- with .Values.certificate }}
{{- if and (ne .source "auto") (eq (eq .source "files") (empty .volume)) }}
{{- fail "certificate.volume must be set for the source files, and empty for the others except auto" }}
{{- end }}
{{- if and $.Values.monitoring.enabled (not .publishRoots) }}
{{- fail "certificate.publishRoots must be true with monitoring.enabled, because Prometheus verifies with those roots" }}
{{- end }}
{{- end }}
{{- range $name, $_ := .Values.env }}
{{- if regexMatch "^WEBHOOK_CERT_(BOOTSTRAP|SERVICE|SECRET|TARGETS|SOURCE|SOURCE_SECRET|ISSUER|FALLBACK)$" $name }}
{{- fail (printf "env.%s cannot be set, because the roles depend on it; use the values under certificate" $name) }}
{{- end }}
{{- end }}

{{- /* Each installation's webhooks and controller cover every Workspace, so two would deny and revert each other's writes. */}}
{{- range (lookup "admissionregistration.k8s.io/v1" "ValidatingWebhookConfiguration" "" "").items }}
{{- if and (eq (dig "metadata" "labels" "app.kubernetes.io/name" "" .) $.Chart.Name) (ne .metadata.name (include "workspace.clusterName" $)) }}
{{- fail (printf "the operator is already installed, with the ValidatingWebhookConfiguration %s, and a cluster can have only one; uninstall that first" .metadata.name) }}
{{- end }}
{{- end }}
