{{- /*
Helm 3's --wait ignores minReadySeconds, and can return before kube-proxy has observed the pods. It does wait for a hook.
This one only prints the operator's usage, but starting and terminating a pod takes longer than kube-proxy needs.
*/ -}}
{{- if hasPrefix "v3." .Capabilities.HelmVersion.Version }}
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "workspace.name" . }}-wait
  namespace: {{ quote .Release.Namespace }}
  # A service mesh sidecar would prevent the pod from completing.
  labels:
    sidecar.istio.io/inject: "false"
  annotations:
    linkerd.io/inject: disabled
    helm.sh/hook: post-install
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    seccompProfile:
      type: RuntimeDefault
  containers:
  - name: wait
    image: {{ quote .Values.image }}
    args: [--help]
    resources:
      {{- toYaml .Values.resources | nindent 6 }}
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities:
        drop: [ALL]
{{- end }}
