# Needs the Prometheus Operator's CRDs. dashboard.json is for import into Grafana.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: workspace-system
labels:
- pairs:
    app.kubernetes.io/name: workspace-operator
resources:
- monitor.yaml
- rules.yaml
