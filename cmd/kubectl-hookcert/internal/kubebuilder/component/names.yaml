# These are not deployed. They are here so that kustomize gives their names its prefix.
# hookcert keeps its own CA in this Secret.
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Secret }}
  annotations:
    config.kubernetes.io/local-config: "true"
---
# If an admin creates this Secret, with a CA or a certificate, hookcert uses that instead.
apiVersion: v1
kind: Secret
metadata:
  name: {{ .SourceSecret }}
  annotations:
    config.kubernetes.io/local-config: "true"
---
# hookcert publishes its CAs in this ConfigMap, for Prometheus.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Roots }}
  annotations:
    config.kubernetes.io/local-config: "true"
