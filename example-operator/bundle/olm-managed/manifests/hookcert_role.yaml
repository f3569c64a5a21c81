# Added by kubectl hookcert bundle. DO NOT EDIT.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: workspace-operator
  ownerReferences:
  - apiVersion: operators.coreos.com/v1alpha1
    kind: ClusterServiceVersion
    name: workspace-operator.v0.1.0
    uid: set-by-olm
rules:
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
  - patch
- apiGroups:
  - ""
  resourceNames:
  - workspace-approval-key
  resources:
  - secrets
  verbs:
  - create
  - get
  - patch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - workspace-operator
  resources:
  - leases
  verbs:
  - get
  - update
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
