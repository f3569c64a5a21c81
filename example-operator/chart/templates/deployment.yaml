apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "workspace.metadata" (list . (include "workspace.name" .)) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  # Helm 4's --wait then returns only once kube-proxy has had time to observe the pods, even on a busy node.
  minReadySeconds: 5
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      {{- include "workspace.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "workspace.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ include "workspace.name" . }}
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            {{- include "workspace.labels" . | nindent 12 }}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: manager
        image: {{ quote .Values.image }}
        args:
        - --leader-elect
        env:
        - name: POD_NAMESPACE
          valueFrom:
            fieldRef:
              fieldPath: metadata.namespace
        {{- range $name, $value := .Values.env }}
        - name: {{ $name }}
          value: {{ quote $value }}
        {{- end }}
        {{- include "workspace-operator.hookcert.env" $ | nindent 8 }}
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
          {{- toYaml .Values.resources | nindent 10 }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
      {{- with .Values.certificate.volume }}
        volumeMounts:
        - name: certificate
          mountPath: /tmp/k8s-webhook-server/serving-certs
          readOnly: true
      volumes:
      - name: certificate
        {{- toYaml . | nindent 8 }}
      {{- end }}
