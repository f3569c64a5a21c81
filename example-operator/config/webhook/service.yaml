apiVersion: v1
kind: Service
metadata:
  name: workspace-webhook
spec:
  selector:
    app.kubernetes.io/name: workspace-operator
  ports:
  - name: webhook
    port: 443
    targetPort: webhook
