# The webhooks' certificate, which hookcert keeps. The chart grants the permissions that these values need, and no more.
$VALUES:
  # auto, self-signed, ca, secret, files, cert-manager or service-ca.
  source: auto
  # The Secret that ca, secret, cert-manager and service-ca read. auto uses it if it exists.
  sourceSecret: ""
  # For cert-manager: Issuer/name, ClusterIssuer/name or Kind.group/name.
  issuer: ""
  # Serve a self-signed certificate while the source has nothing valid.
  fallback: false
  # The Secret in which hookcert keeps a self-signed certificate. The default is <webhook Service>$SECRET_SUFFIX.
  secret: ""
  # Publish the CAs as ca.crt in the ConfigMap <webhook Service>-roots, with which Prometheus can verify the metrics server.
  publishRoots: false
  # Confine the operator to its own caBundle by an admission policy, on Kubernetes 1.30 and later.
  policy: true
