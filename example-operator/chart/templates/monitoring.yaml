apiVersion: v1
kind: Service
metadata:
  {{- include "workspace.metadata" (list . (include "workspace.metricsService" .)) | nindent 2 }}
    app.kubernetes.io/component: metrics
spec:
  # Scrape unready replicas too: their metrics give the reason.
  publishNotReadyAddresses: true
  selector:
    {{- include "workspace.labels" . | nindent 4 }}
  ports:
  - name: metrics
    port: 8080
    targetPort: metrics

{{- if .Values.monitoring.enabled }}
{{- $metadata := include "workspace.metadata" (list . (include "workspace.name" .)) | fromYaml }}
{{- range $key, $value := .Values.monitoring.labels }}
{{- $_ := set $metadata.labels $key (toString $value) }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "workspace.labels" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
  - port: metrics
    interval: 30s
    scheme: https
    tlsConfig:
      serverName: {{ include "workspace.webhookService" . }}.{{ .Release.Namespace }}.svc
      ca:
        configMap:
          name: {{ include "workspace.webhookService" . }}-roots
          key: ca.crt

{{- /* The label "job" is only the Service's name, which a release in another namespace may share. */}}
{{- $selector := printf "job=%q, namespace=%q" (include "workspace.metricsService" .) .Release.Namespace }}
{{- $rules := .Files.Get "files/alerts.yaml" | replace `job="workspace-operator-metrics"` $selector | fromYaml }}
---
{{ set $rules "metadata" $metadata | toYaml }}
{{- end }}
