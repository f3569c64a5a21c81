apiVersion: apps/v1
kind: Deployment
metadata:
  name: workspace-operator
spec:
  replicas: 2
  # kubectl rollout status then returns only after kube-proxy has had time to add the pods to the Service.
  minReadySeconds: 5
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: workspace-operator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: workspace-operator
    spec:
      serviceAccountName: workspace-operator
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: manager
        image: example-operator:v0.1.0
        # A flag overrides its environment variable, so an admin's settings, such as
        # the certificate's source, are omitted.
        args:
        - --leader-elect
        - --webhook-cert-bootstrap
        - --webhook-cert-targets=mutating/workspace-operator,validating/workspace-operator,crd/workspaces.example.hookcert.io,configmap/workspace-webhook-roots
        env:
        - name: POD_NAMESPACE
          valueFrom:
            fieldRef:
              fieldPath: metadata.namespace
        ports:
        - name: webhook
          containerPort: 9443
        - name: metrics
          containerPort: 8080
        - name: health
          containerPort: 8081
        livenessProbe:
          httpGet:
            path: /healthz
            port: health
        readinessProbe:
          httpGet:
            path: /readyz
            port: health
          periodSeconds: 2
        resources:
          requests:
            cpu: 10m
            memory: 64Mi
          limits:
            memory: 256Mi
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
