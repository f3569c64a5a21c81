{{- define "rules" }}
{{- range . }}
- apiGroups: {{ list .APIGroups }}
  resources: {{ list .Resources }}
  verbs: {{ list .Verbs }}
  {{- with .ResourceNames }}
  resourceNames:
  {{- range . }}
  - '{{ . }}'
  {{- end }}
  {{- end }}
{{- end }}
{{- end -}}
# A name in braces is the same name in the chart that kubebuilder's Helm plugin makes. No object can have it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Prefix }}hookcert-targets-role
rules:
{{- template "rules" .ClusterRules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .Prefix }}hookcert-targets-rolebinding
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ .Prefix }}hookcert-targets-role
subjects:
- kind: ServiceAccount
  name: {{ .Account }}
  {{- with .AccountNamespace }}
  namespace: {{ . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Prefix }}hookcert-role
  namespace: system
rules:
{{- template "rules" .NamespacedRules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ .Prefix }}hookcert-rolebinding
  namespace: system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ .Prefix }}hookcert-role
subjects:
- kind: ServiceAccount
  name: {{ .Account }}
  {{- with .AccountNamespace }}
  namespace: {{ . }}
  {{- end }}
