apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- account.yaml
- role.yaml
- certs.yaml
- policy.yaml
