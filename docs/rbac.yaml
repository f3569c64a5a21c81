# What hookcert needs in a kubebuilder project, and no more. Copy it into
# config/rbac, and put your own names under resourceNames: kustomize does not
# add its namePrefix to those. bootstrap.Permissions gives the rules for other options than these:
#   --webhook-cert-service=guestbook-webhook-service
#   --webhook-cert-targets=validating/guestbook-validating-webhook-configuration,mutating/guestbook-mutating-webhook-configuration,crd/guestbooks.web.example.com
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hookcert
rules:
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations]
  resourceNames: [guestbook-validating-webhook-configuration]
  verbs: [list, patch, watch]
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [guestbook-mutating-webhook-configuration]
  verbs: [list, patch, watch]
# Only for CRDs with a conversion webhook.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [guestbooks.web.example.com]
  verbs: [list, patch, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hookcert
  namespace: system
rules:
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [guestbook-webhook-service-cert]
  verbs: [create, get, list, patch, watch]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hookcert
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hookcert}
subjects:
- {kind: ServiceAccount, name: controller-manager, namespace: system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hookcert
  namespace: system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hookcert}
subjects:
- {kind: ServiceAccount, name: controller-manager, namespace: system}
