apiVersion: v2
name: workspace-operator
description: An example operator whose webhooks get their certificate from hookcert
version: 0.1.0
appVersion: v0.1.0
# The "-0" allows versions with a vendor suffix, such as v1.34.1-eks-1.
kubeVersion: ">=1.22.0-0"
