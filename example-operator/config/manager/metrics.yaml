apiVersion: v1
kind: Service
metadata:
  name: workspace-operator-metrics
  labels:
    app.kubernetes.io/component: metrics
spec:
  # Scrape unready replicas too: their metrics give the reason.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: workspace-operator
  ports:
  - name: metrics
    port: 8080
    targetPort: metrics
