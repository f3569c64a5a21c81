{{/*
The name of the namespaced objects. A release's name may start with a digit, contain dots and be 53
characters long. A Service's name may not, and must leave 8 characters for a suffix.
*/}}
{{- define "workspace.name" -}}
{{- $name := printf "workspace-%s" (trimPrefix "workspace-" .Release.Name) -}}
{{- if or (gt (len $name) 55) (contains "." $name) -}}
{{- $name = printf "%s-%s" (replace "." "-" $name | trunc 46) (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{/* The name of the cluster-scoped objects. Two namespaces may each have a release of the same name. */}}
{{- define "workspace.clusterName" -}}
{{ include "workspace.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{- define "workspace.webhookService" -}}
{{ include "workspace.name" . }}-webhook
{{- end }}

{{- define "workspace.metricsService" -}}
{{ include "workspace.name" . }}-metrics
{{- end }}

{{- define "workspace.crd" -}}
workspaces.example.hookcert.io
{{- end }}

{{- define "workspace.labels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{/* The metadata of a namespaced object. It takes a list: the context, then the object's name. */}}
{{- define "workspace.metadata" -}}
name: {{ last . }}
namespace: {{ quote (first .).Release.Namespace }}
labels:
  {{- include "workspace.labels" (first .) | nindent 2 }}
{{- end }}

{{/* The same for a cluster-scoped object. */}}
{{- define "workspace.clusterMetadata" -}}
name: {{ last . }}
labels:
  {{- include "workspace.labels" (first .) | nindent 2 }}
{{- end }}
