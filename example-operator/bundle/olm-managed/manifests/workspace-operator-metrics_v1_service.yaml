apiVersion: v1
kind: Service
metadata:
  creationTimestamp: null
  labels:
    app.kubernetes.io/component: metrics
    app.kubernetes.io/name: workspace-operator
  name: workspace-operator-metrics
spec:
  ports:
  - name: metrics
    port: 8080
    targetPort: metrics
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: workspace-operator
status:
  loadBalancer: {}
