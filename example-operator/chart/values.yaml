image: example-operator:v0.1.0
replicas: 2
resources:
  requests:
    cpu: 10m
    memory: 64Mi
  limits:
    memory: 256Mi

# Additional environment variables, such as WEBHOOK_CERT_LIFETIME: 720h.
env: {}

# The webhooks' certificate. The chart grants the permissions that these values need, and no more.
certificate:
  # auto, self-signed, ca, secret, files, cert-manager or service-ca.
  source: auto
  # The Secret that ca, secret, cert-manager and service-ca read. auto uses it if it exists.
  sourceSecret: ""
  # For cert-manager: Issuer/name, ClusterIssuer/name or Kind.group/name.
  issuer: ""
  # For files, or auto: a volume with tls.crt, tls.key and ca.crt, such as {secret: {secretName: webhook-tls}}.
  volume: {}
  # Serve a self-signed certificate while the source has no valid certificate.
  fallback: false
  # The Secret in which hookcert stores a self-signed certificate. The default is <webhook Service>-cert.
  secret: ""
  # Publish the CAs as ca.crt in the ConfigMap <webhook Service>-roots, with which Prometheus verifies the metrics server.
  publishRoots: true
  # Restrict the operator's writes to its own caBundle with an admission policy, on Kubernetes 1.30 and later.
  policy: true

networkPolicy:
  # Allow ingress only to the webhook port and the metrics port.
  enabled: false
  # The peers that may connect to each port. An empty list allows all. In most clusters only an ipBlock can select the API servers.
  webhookFrom: []
  metricsFrom:
  - namespaceSelector:
      matchLabels: {metrics: enabled}

crd:
  # Install the CRD, and inject the caBundle of its conversion webhook.
  install: true
  # Retain the CRD at uninstall. Deleting it deletes every Workspace.
  keep: true

monitoring:
  # Add a ServiceMonitor and a PrometheusRule. They need the Prometheus Operator.
  enabled: false
  # The labels by which your Prometheus selects them, such as {release: kube-prometheus-stack}.
  labels: {}
