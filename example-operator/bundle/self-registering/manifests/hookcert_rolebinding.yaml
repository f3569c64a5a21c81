# Added by kubectl hookcert bundle. DO NOT EDIT.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: workspace-operator
  ownerReferences:
  - apiVersion: operators.coreos.com/v1alpha1
    kind: ClusterServiceVersion
    name: workspace-operator.v0.1.0
    uid: set-by-olm
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: workspace-operator
subjects:
- kind: ServiceAccount
  name: workspace-operator
