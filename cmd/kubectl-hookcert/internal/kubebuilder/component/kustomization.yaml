apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- names.yaml
- rbac.yaml
- policy.yaml
patches:
- path: manager_patch.yaml
  target:
    kind: Deployment
    name: {{ .Deployment }}
{{- if .VerifiesScrapes }}
- path: monitor_patch.yaml
  target:
    kind: ServiceMonitor
    name: {{ .Deployment }}-metrics-monitor
{{- end }}
configurations:
- kustomizeconfig.yaml
