{{- /* With one replica a PodDisruptionBudget could only block a node drain. */ -}}
{{- if gt (int .Values.replicas) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "workspace.metadata" (list . (include "workspace.name" .)) | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "workspace.labels" . | nindent 6 }}
{{- end }}
