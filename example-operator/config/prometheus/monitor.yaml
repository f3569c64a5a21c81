# The label "job", which rules.yaml selects by, is the name of the matching Service.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: workspace-operator
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: workspace-operator
      app.kubernetes.io/component: metrics
  endpoints:
  - port: metrics
    interval: 30s
    scheme: https
    # The metrics server has the webhooks' certificate, and hookcert publishes its roots in this ConfigMap.
    tlsConfig:
      serverName: workspace-webhook.workspace-system.svc
      ca:
        configMap:
          name: workspace-webhook-roots
          key: ca.crt
