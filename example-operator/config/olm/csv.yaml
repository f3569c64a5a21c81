# The base ClusterServiceVersion of the bundles. operator-sdk adds the Deployment,
# the permissions, the webhooks and the examples.
apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  name: workspace-operator.v0.1.0
  annotations:
    capabilities: Basic Install
    categories: Developer Tools
spec:
  version: 0.1.0
  displayName: Workspace Operator
  description: Runs each Workspace as a Deployment. An example of an operator built with hookcert.
  # This is the library's minimum, because it uses server-side apply, which is stable from 1.22.
  # The example needs nothing newer: its CRD has no CEL rule, its webhooks have no
  # matchConditions, and the pod's seccompProfile dates from 1.19.
  minKubeVersion: 1.22.0
  provider:
    name: hookcert
  icon:
  - mediatype: image/svg+xml
    base64data: PHN2ZyB4bWxucz0iaHR0cDovL3d3dy53My5vcmcvMjAwMC9zdmciIHZpZXdCb3g9IjAgMCAyIDIiPjxjaXJjbGUgY3g9IjEiIGN5PSIxIiByPSIxIi8+PC9zdmc+
  # A conversion webhook serves the whole cluster.
  installModes:
  - {type: AllNamespaces, supported: true}
  - {type: MultiNamespace, supported: false}
  - {type: OwnNamespace, supported: false}
  - {type: SingleNamespace, supported: false}
  customresourcedefinitions:
    owned:
    - name: workspaces.example.hookcert.io
      version: v1
      kind: Workspace
      displayName: Workspace
      description: A user's development container.
    - name: workspaces.example.hookcert.io
      version: v1alpha1
      kind: Workspace
      displayName: Workspace
      description: A user's development container, in the first version of the API.
