# RBAC cannot limit a patch to one field. This policy lets the operator's account change only the caBundle of the
# entries that call it, and hookcert's annotations. It compares every other field, including those that Kubernetes adds later.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: $POLICY
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
$RULES
  matchConditions:
  - name: operator
    expression: >-
      request.userInfo.username in $USERS
  variables:
  - name: hosts
    expression: >-
      $HOSTS
  - name: new
    expression: dyn(object)
  - name: old
    expression: dyn(oldObject)
  - name: count
    expression: >-
      has(variables.old.webhooks) ? size(variables.old.webhooks) : 0
  # Before Kubernetes 1.32 CEL cannot loop over indexes, so these two list the first 2048. etcd holds fewer webhooks with a caBundle.
  - name: indexes128
    expression: >-
      [[0, 1, 2, 3, 4, 5, 6, 7]].map(l, l + l.map(i, i + 8) + l.map(i, i + 16) + l.map(i, i + 24))
      .map(l, l + l.map(i, i + 32) + l.map(i, i + 64) + l.map(i, i + 96))[0]
  - name: indexes
    expression: >-
      variables.count <= 128 ? variables.indexes128 :
      [variables.indexes128].map(l, l + l.map(i, i + 128) + l.map(i, i + 256) + l.map(i, i + 384))
      .map(l, l + l.map(i, i + 512) + l.map(i, i + 1024) + l.map(i, i + 1536))[0]
  # These are the new and the old webhook at each index.
  - name: webhooks
    expression: >-
      variables.indexes.filter(i, i < variables.count).map(i, [variables.new.webhooks[i], variables.old.webhooks[i]])
  # Each element is a part of the new object, that part of the old one, and the keys in which the two may differ.
  - name: parts
    expression: >-
      [[variables.new, variables.old, dyn(['metadata', request.kind.kind.endsWith('WebhookConfiguration') ? 'webhooks' : 'spec'])],
      [variables.new.metadata, variables.old.metadata, dyn(['annotations', 'generation', 'managedFields', 'resourceVersion'])]] +
      (request.kind.kind != 'CustomResourceDefinition' ? [] :
      [[variables.new.spec, variables.old.spec, dyn(['conversion'])],
      [variables.new.spec.conversion, variables.old.spec.conversion, dyn(['webhook'])],
      [variables.new.spec.conversion.webhook, variables.old.spec.conversion.webhook, dyn(['clientConfig'])]]) +
      variables.webhooks.map(pair, [pair[0], pair[1], dyn(['clientConfig'])])
  # These are the new and the old form of each part that holds a caBundle.
  - name: clients
    expression: >-
      request.kind.kind == 'APIService' ? [[variables.new.spec, variables.old.spec]] :
      request.kind.kind == 'CustomResourceDefinition' ?
      [[variables.new.spec.conversion.webhook.clientConfig, variables.old.spec.conversion.webhook.clientConfig]] :
      variables.webhooks.map(pair, [pair[0].clientConfig, pair[1].clientConfig])
  - name: annotations
    expression: >-
      [variables.new, variables.old].map(o, has(o.metadata.annotations) ? o.metadata.annotations : dyn({}))
  validations:
  - message: The operator's Secret must be of the type Opaque or kubernetes.io/tls.
    reason: Forbidden
    expression: >-
      request.kind.kind != 'Secret' || variables.new.type in ['Opaque', 'kubernetes.io/tls']
  - message: The operator may neither add nor remove a webhook.
    reason: Forbidden
    expression: >-
      request.kind.kind == 'Secret' || (has(variables.new.webhooks) ? size(variables.new.webhooks) : 0) == variables.count &&
      size(variables.webhooks) == variables.count
  - message: The operator may change nothing but a caBundle and hookcert's annotations.
    reason: Forbidden
    expression: >-
      request.kind.kind == 'Secret' || variables.parts.all(p, p[1].all(k, k in p[2] || k in p[0]) &&
      p[0].all(k, k in p[2] || k in p[1] && p[0][k] == p[1][k]))
  - message: The operator may change nothing but the caBundle of an entry that calls it.
    reason: Forbidden
    expression: >-
      request.kind.kind == 'Secret' || variables.clients.all(c, c[0] == c[1] ||
      c[1].all(k, k == 'caBundle' || k in c[0]) && c[0].all(k, k == 'caBundle' || k in c[1] && c[0][k] == c[1][k]) &&
      (has(c[1].service) ? c[1].service.name + '.' + c[1].service.namespace + '.svc' in variables.hosts :
      variables.hosts.exists(host, url(c[1].url).getHostname().lowerAscii() in [host, host + '.'])))
  - message: The operator may change no annotation but hookcert's.
    reason: Forbidden
    expression: >-
      request.kind.kind == 'Secret' || variables.annotations.all(side, side.all(k, k.startsWith('hookcert.io/') ||
      variables.annotations.all(other, k in other && other[k] == side[k])))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: $BINDING
spec:
  policyName: $POLICY
  validationActions: [Deny]
