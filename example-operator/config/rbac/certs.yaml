# The permissions that hookcert requires: bootstrap.Permissions for the Deployment's arguments, and OpenShift's TLS profile.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: workspace-operator-certs
rules:
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [workspace-operator]
  verbs: [list, watch, patch]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [workspaces.example.hookcert.io]
  verbs: [list, watch, patch]
- apiGroups: [config.openshift.io]
  resources: [apiservers]
  resourceNames: [cluster]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: workspace-operator-certs
rules:
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [workspace-webhook-cert]
  verbs: [get, list, watch, create, patch]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [workspace-webhook-roots]
  verbs: [list, watch, create, patch]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: workspace-operator-certs
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: workspace-operator-certs
subjects:
- kind: ServiceAccount
  name: workspace-operator
  namespace: workspace-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: workspace-operator-certs
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: workspace-operator-certs
subjects:
- kind: ServiceAccount
  name: workspace-operator
  namespace: workspace-system
