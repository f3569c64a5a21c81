{{- $name := include "workspace.name" . -}}
{{- $clusterName := include "workspace.clusterName" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "workspace.metadata" (list . $name) | nindent 2 }}

{{- /* The operator's own roles. hookcert's are in hookcert.yaml. */}}
{{- range .Files.Get "files/roles.yaml" | trimPrefix "---\n" | splitList "\n---\n" }}
{{- $role := fromYaml . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role.kind }}
metadata:
  {{- if eq $role.kind "Role" }}
  {{- include "workspace.metadata" (list $ $name) | nindent 2 }}
  {{- else }}
  {{- include "workspace.clusterMetadata" (list $ $clusterName) | nindent 2 }}
  {{- end }}
rules:
{{ toYaml $role.rules }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "workspace.clusterMetadata" (list $ $clusterName) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $clusterName }}}
subjects:
- {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "workspace.metadata" (list $ $name) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
- {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}
