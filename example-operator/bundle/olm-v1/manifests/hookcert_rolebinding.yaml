# Added by kubectl hookcert bundle. DO NOT EDIT.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: workspace-operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: workspace-operator
subjects:
- kind: ServiceAccount
  name: workspace-operator
