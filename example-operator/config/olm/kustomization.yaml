# The input of operator-sdk generate bundle; see `make bundle`. It is not for kubectl.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../monitored
- ../samples
- csv.yaml
