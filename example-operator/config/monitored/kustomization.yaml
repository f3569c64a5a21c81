# The default manifests with a ServiceMonitor and alerts, for a cluster that has
# the Prometheus Operator.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../default
- ../prometheus
