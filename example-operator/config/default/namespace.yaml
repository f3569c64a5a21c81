apiVersion: v1
kind: Namespace
metadata:
  name: workspace-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
