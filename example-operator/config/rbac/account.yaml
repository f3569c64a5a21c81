apiVersion: v1
kind: ServiceAccount
metadata:
  name: workspace-operator
  namespace: workspace-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: workspace-operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: workspace-operator
subjects:
- kind: ServiceAccount
  name: workspace-operator
  namespace: workspace-system
---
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
  namespace: workspace-system
