# kustomize and kubebuilder's Helm plugin both rename an object in an annotation, and neither does in a variable.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Deployment }}
spec:
  template:
    metadata:
      annotations:
        {{- range .References }}
        {{ .Annotation }}: {{ .Name }}
        {{- end }}
    spec:
      {{- with .GracePeriod }}
      terminationGracePeriodSeconds: {{ . }}
      {{- end }}
      containers:
      - name: {{ .Container }}
        env:
        - name: WEBHOOK_CERT_BOOTSTRAP
          value: "true"
        {{- range .References }}
        - name: {{ .Variable }}
          valueFrom:
            fieldRef:
              fieldPath: metadata.annotations['{{ .Annotation }}']
        {{- end }}
        - name: WEBHOOK_CERT_TARGETS
          value: {{ .Targets }}
