# Added by kubectl hookcert bundle. DO NOT EDIT.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: workspace-operator-webhook-owner
rules: []
