# Installs the bundle self-registering under OLM v0. To sign with your own CA, create this Secret first:
#   kubectl -n operators create secret tls workspace-webhook-ca --cert=ca.crt --key=ca.key
apiVersion: operators.coreos.com/v1alpha1
kind: Subscription
metadata:
  name: workspace-operator
  namespace: operators
spec:
  name: workspace-operator
  channel: stable
  source: my-catalog
  sourceNamespace: olm
