{{- with .Values.networkPolicy }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "workspace.metadata" (list $ (include "workspace.name" $)) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "workspace.labels" $ | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
  - ports: [{port: webhook}]
    from: {{ .webhookFrom | default list | toJson }}
  - ports: [{port: metrics}]
    from: {{ .metricsFrom | default list | toJson }}
{{- end }}
{{- end }}
