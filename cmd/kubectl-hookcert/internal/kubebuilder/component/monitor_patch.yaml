{{ if .VerifiesScrapes -}}
# The metrics server has the webhook server's certificate, so Prometheus can verify it.
- op: add
  path: /spec/endpoints/0/tlsConfig
  value:
    serverName: SERVICE.NAMESPACE.svc
    ca:
      configMap:
        name: {{ .Roots }}
        key: ca.crt
{{ end -}}
