# A component is applied before namePrefix and namespace, and a transformer after them.
# An overlay that changes either again must list this directory under its transformers too.
apiVersion: builtin
kind: ReplacementTransformer
metadata:
  name: hookcert
replacements:
- source: {kind: Service, name: {{ .Service }}, fieldPath: metadata.name}
  targets:
  - select: {kind: ValidatingAdmissionPolicy, name: {{ .Prefix }}hookcert-policy}
    fieldPaths: ["spec.variables.[name=hosts].expression"]
    options: {delimiter: "'", index: 1}
  {{- if .VerifiesScrapes }}
  - select: {kind: ServiceMonitor, name: {{ .Deployment }}-metrics-monitor}
    fieldPaths: [spec.endpoints.0.tlsConfig.serverName]
    options: {delimiter: ., index: 0}
  {{- end }}
- source: {kind: Service, name: {{ .Service }}, fieldPath: metadata.namespace}
  targets:
  - select: {kind: ValidatingAdmissionPolicy, name: {{ .Prefix }}hookcert-policy}
    fieldPaths: ["spec.variables.[name=hosts].expression"]
    options: {delimiter: "'", index: 5}
  - select: {kind: ValidatingAdmissionPolicy, name: {{ .Prefix }}hookcert-policy}
    fieldPaths: ["spec.matchConditions.[name=operator].expression"]
    options: {delimiter: "'", index: 3}
  {{- if .VerifiesScrapes }}
  - select: {kind: ServiceMonitor, name: {{ .Deployment }}-metrics-monitor}
    fieldPaths: [spec.endpoints.0.tlsConfig.serverName]
    options: {delimiter: ., index: 1}
  {{- end }}
- source: {kind: ServiceAccount, name: {{ .Account }}, fieldPath: metadata.name}
  targets:
  - select: {kind: ValidatingAdmissionPolicy, name: {{ .Prefix }}hookcert-policy}
    fieldPaths: ["spec.matchConditions.[name=operator].expression"]
    options: {delimiter: "'", index: 7}
