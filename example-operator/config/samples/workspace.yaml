apiVersion: example.hookcert.io/v1
kind: Workspace
metadata:
  name: sample
spec:
  pod:
    image: golang:1.27
    command: [sleep, infinity]
---
apiVersion: example.hookcert.io/v1alpha1
kind: Workspace
metadata:
  name: sample-v1alpha1
spec:
  image: golang:1.27
  stopped: true
