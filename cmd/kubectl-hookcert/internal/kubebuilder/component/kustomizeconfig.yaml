nameReference:
{{- range .References }}
- kind: {{ .Kind }}
  fieldSpecs:
  - kind: Deployment
    path: spec/template/metadata/annotations/{{ .Annotation }}
{{- end }}
- kind: MutatingWebhookConfiguration
  fieldSpecs:
  - kind: ClusterRole
    path: rules/resourceNames
  - kind: ValidatingAdmissionPolicy
    path: spec/matchConstraints/resourceRules/resourceNames
- kind: ValidatingWebhookConfiguration
  fieldSpecs:
  - kind: ClusterRole
    path: rules/resourceNames
  - kind: ValidatingAdmissionPolicy
    path: spec/matchConstraints/resourceRules/resourceNames
- kind: Secret
  fieldSpecs:
  - kind: ValidatingAdmissionPolicy
    path: spec/matchConstraints/resourceRules/resourceNames
- kind: ConfigMap
  fieldSpecs:
  - kind: ServiceMonitor
    path: spec/endpoints/tlsConfig/ca/configMap/name
- kind: ValidatingAdmissionPolicy
  fieldSpecs:
  - kind: ValidatingAdmissionPolicyBinding
    path: spec/policyName
