# A patch for the generated CRD. Like controller-gen's webhook manifest it names
# a placeholder Service, which kustomize or the chart replaces.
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
      conversionReviewVersions: [v1]
