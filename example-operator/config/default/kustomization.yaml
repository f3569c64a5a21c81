apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: workspace-system
labels:
- pairs:
    app.kubernetes.io/name: workspace-operator
resources:
- namespace.yaml
- ../crd
- ../rbac
- ../manager
- ../webhook

# Point the placeholder system/webhook-service at the real Service. Each selector names
# one kind, because kustomize before 5.8, as in kubectl 1.34, silently matches nothing with a pattern.
replacements:
- source: {kind: Service, name: workspace-webhook, fieldPath: metadata.name}
  targets:
  - select: {kind: MutatingWebhookConfiguration}
    fieldPaths: [webhooks.*.clientConfig.service.name]
  - select: {kind: ValidatingWebhookConfiguration}
    fieldPaths: [webhooks.*.clientConfig.service.name]
  - select: {kind: CustomResourceDefinition}
    fieldPaths: [spec.conversion.webhook.clientConfig.service.name]
- source: {kind: Service, name: workspace-webhook, fieldPath: metadata.namespace}
  targets:
  - select: {kind: MutatingWebhookConfiguration}
    fieldPaths: [webhooks.*.clientConfig.service.namespace]
  - select: {kind: ValidatingWebhookConfiguration}
    fieldPaths: [webhooks.*.clientConfig.service.namespace]
  - select: {kind: CustomResourceDefinition}
    fieldPaths: [spec.conversion.webhook.clientConfig.service.namespace]
