apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  annotations:
    alm-examples: |-
      [
        {
          "apiVersion": "example.hookcert.io/v1",
          "kind": "Workspace",
          "metadata": {
            "name": "sample"
          },
          "spec": {
            "pod": {
              "command": [
                "sleep",
                "infinity"
              ],
              "image": "golang:1.27"
            }
          }
        },
        {
          "apiVersion": "example.hookcert.io/v1alpha1",
          "kind": "Workspace",
          "metadata": {
            "name": "sample-v1alpha1"
          },
          "spec": {
            "image": "golang:1.27",
            "stopped": true
          }
        }
      ]
    capabilities: Basic Install
    categories: Developer Tools
    hookcert.io/bundle: --olm=v0
    operators.operatorframework.io/builder: operator-sdk-unknown
    operators.operatorframework.io/project_layout: unknown
  name: workspace-operator.v0.1.0
spec:
  apiservicedefinitions: {}
  customresourcedefinitions:
    owned:
    - description: A user's development container.
      displayName: Workspace
      kind: Workspace
      name: workspaces.example.hookcert.io
      version: v1
    - description: A user's development container, in the first version of the API.
      displayName: Workspace
      kind: Workspace
      name: workspaces.example.hookcert.io
      version: v1alpha1
  description: Runs each Workspace as a Deployment. An example of an operator built
    with hookcert.
  displayName: Workspace Operator
  icon:
  - base64data: PHN2ZyB4bWxucz0iaHR0cDovL3d3dy53My5vcmcvMjAwMC9zdmciIHZpZXdCb3g9IjAgMCAyIDIiPjxjaXJjbGUgY3g9IjEiIGN5PSIxIiByPSIxIi8+PC9zdmc+
    mediatype: image/svg+xml
  install:
    spec:
      clusterPermissions:
      - rules:
        - apiGroups:
          - apps
          resources:
          - deployments
          verbs:
          - create
          - get
          - list
          - update
          - watch
        - apiGroups:
          - authorization.k8s.io
          resources:
          - subjectaccessreviews
          verbs:
          - create
        - apiGroups:
          - example.hookcert.io
          resources:
          - workspaces
          verbs:
          - get
          - list
          - watch
        - apiGroups:
          - example.hookcert.io
          resources:
          - workspaces/finalizers
          verbs:
          - update
        - apiGroups:
          - example.hookcert.io
          resources:
          - workspaces/status
          verbs:
          - patch
        - apiGroups:
          - config.openshift.io
          resourceNames:
          - cluster
          resources:
          - apiservers
          verbs:
          - list
          - watch
        - apiGroups:
          - admissionregistration.k8s.io
          resourceNames:
          - workspace-operator
          resources:
          - mutatingwebhookconfigurations
          verbs:
          - list
          - patch
          - watch
        - apiGroups:
          - admissionregistration.k8s.io
          resourceNames:
          - workspace-operator
          resources:
          - validatingwebhookconfigurations
          verbs:
          - list
          - patch
          - watch
        - apiGroups:
          - apiextensions.k8s.io
          resourceNames:
          - workspaces.example.hookcert.io
          resources:
          - customresourcedefinitions
          verbs:
          - list
          - patch
          - watch
        - apiGroups:
          - admissionregistration.k8s.io
          resourceNames:
          - workspace-operator
          resources:
          - mutatingwebhookconfigurations
          verbs:
          - create
          - delete
        - apiGroups:
          - admissionregistration.k8s.io
          resourceNames:
          - workspace-operator
          resources:
          - validatingwebhookconfigurations
          verbs:
          - create
          - delete
        - apiGroups:
          - rbac.authorization.k8s.io
          resources:
          - clusterroles
          verbs:
          - list
        serviceAccountName: workspace-operator
      deployments:
      - label:
          app.kubernetes.io/name: workspace-operator
        name: workspace-operator
        spec:
          minReadySeconds: 5
          replicas: 2
          selector:
            matchLabels:
              app.kubernetes.io/name: workspace-operator
          strategy:
            rollingUpdate:
              maxUnavailable: 0
          template:
            metadata:
              labels:
                app.kubernetes.io/name: workspace-operator
            spec:
              containers:
              - args:
                - --leader-elect
                - --webhook-cert-bootstrap
                - --webhook-cert-targets=mutating/workspace-operator,validating/workspace-operator,crd/workspaces.example.hookcert.io,configmap/workspace-webhook-roots
                env:
                - name: POD_NAMESPACE
                  valueFrom:
                    fieldRef:
                      fieldPath: metadata.namespace
                - name: WEBHOOK_CERT_OWNER
                  value: olm
                - name: WEBHOOK_CERT_REGISTER
                  value: |
                    apiVersion: admissionregistration.k8s.io/v1
                    kind: MutatingWebhookConfiguration
                    metadata:
                      name: workspace-operator
                    webhooks:
                    - admissionReviewVersions:
                      - v1
                      clientConfig:
                        service:
                          name: webhook-service
                          namespace: system
                          path: /mutate-example-hookcert-io-v1-workspace
                          port: 443
                      failurePolicy: Fail
                      name: creator.example.hookcert.io
                      reinvocationPolicy: IfNeeded
                      rules:
                      - apiGroups:
                        - example.hookcert.io
                        apiVersions:
                        - v1
                        operations:
                        - CREATE
                        - UPDATE
                        resources:
                        - workspaces
                      sideEffects: None
                    ---
                    apiVersion: admissionregistration.k8s.io/v1
                    kind: ValidatingWebhookConfiguration
                    metadata:
                      name: workspace-operator
                    webhooks:
                    - admissionReviewVersions:
                      - v1
                      clientConfig:
                        service:
                          name: webhook-service
                          namespace: system
                          path: /validate-example-hookcert-io-v1-workspace
                          port: 443
                      failurePolicy: Fail
                      name: guard.example.hookcert.io
                      rules:
                      - apiGroups:
                        - example.hookcert.io
                        apiVersions:
                        - v1
                        operations:
                        - CREATE
                        - UPDATE
                        resources:
                        - workspaces
                      sideEffects: None
                    ---
                    apiVersion: apiextensions.k8s.io/v1
                    kind: CustomResourceDefinition
                    metadata:
                      name: workspaces.example.hookcert.io
                    spec:
                      conversion:
                        strategy: Webhook
                        webhook:
                          clientConfig:
                            service:
                              name: webhook-service
                              namespace: system
                              path: /convert
                          conversionReviewVersions:
                          - v1
                - name: WEBHOOK_CERT_SERVICE
                  value: workspace-webhook
                - name: WEBHOOK_CERT_SOURCE_SECRET
                  value: workspace-webhook-ca
                image: example-operator:v0.1.0
                livenessProbe:
                  httpGet:
                    path: /healthz
                    port: health
                name: manager
                ports:
                - containerPort: 9443
                  name: webhook
                - containerPort: 8080
                  name: metrics
                - containerPort: 8081
                  name: health
                readinessProbe:
                  httpGet:
                    path: /readyz
                    port: health
                  periodSeconds: 2
                resources:
                  limits:
                    memory: 256Mi
                  requests:
                    cpu: 10m
                    memory: 64Mi
                securityContext:
                  allowPrivilegeEscalation: false
                  capabilities:
                    drop:
                    - ALL
                  readOnlyRootFilesystem: true
              securityContext:
                runAsNonRoot: true
                seccompProfile:
                  type: RuntimeDefault
              serviceAccountName: workspace-operator
    strategy: deployment
  installModes:
  - supported: true
    type: AllNamespaces
  - supported: false
    type: MultiNamespace
  - supported: false
    type: OwnNamespace
  - supported: false
    type: SingleNamespace
  minKubeVersion: 1.22.0
  provider:
    name: hookcert
  version: 0.1.0
