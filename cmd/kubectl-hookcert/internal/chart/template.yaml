{{- /*
Written by `kubectl hookcert init`. Its values are under "$VALUES". Run init again after you add or rename a template.

It gives hookcert its variables, its RBAC rules and its admission policy. It takes every name from what the chart's
other templates render, and renders nothing unless a container includes "$CHART.hookcert.env".
*/ -}}

{{- /* Sets .hookcert to what the other templates hold. */ -}}
{{- define "$CHART.hookcert.find" -}}
{{- if not (hasKey . "hookcert") -}}
  {{- $_ := set . "hookcert" (dict "isReading" true) -}}
  {{- $texts := list -}}
  {{- range $file := list $TEMPLATES -}}
    {{- $texts = append $texts (include (print $.Template.BasePath "/" $file) $) -}}
  {{- end -}}
  {{- range $file, $_ := .Files.Glob "crds/**" -}}
    {{- $texts = append $texts ($.Files.Get $file) -}}
  {{- end -}}

  {{- $workload := dict -}}
  {{- $selectors := dict -}}
  {{- $calls := list -}}
  {{- range $text := regexSplit "(?m)^---" (join "\n---\n" $texts) -1 -}}
  {{- if regexMatch "clientConfig|Service|HOOKCERT_IS_HERE" $text -}}
    {{- $object := fromYaml $text -}}
    {{- $kind := toString $object.kind -}}
    {{- $name := dig "metadata" "name" "" $object -}}
    {{- $spec := $object.spec | default dict -}}
    {{- if contains "HOOKCERT_IS_HERE" $text -}}
      {{- if or $workload (not $spec.template) -}}
        {{- fail (print "include \"$CHART.hookcert.env\" under the env of one container, with the right indentation. " ($object.Error | default "")) -}}
      {{- end -}}
      {{- $workload = $object -}}
    {{- else if eq $kind "Service" -}}
      {{- $_ := set $selectors $name ($spec.selector | default dict) -}}
    {{- else if eq $kind "CustomResourceDefinition" -}}
      {{- $calls = append $calls (dict "kind" "crd" "name" $name "service" (dig "conversion" "webhook" "clientConfig" "service" (dict) $spec)) -}}
    {{- else if and (eq $kind "APIService") (not $spec.insecureSkipTLSVerify) -}}
      {{- $calls = append $calls (dict "kind" "apiservice" "name" $name "service" $spec.service) -}}
    {{- else if hasSuffix "WebhookConfiguration" $kind -}}
      {{- /* These go first, so that a webhook's Service is the main one. */ -}}
      {{- range $object.webhooks -}}
        {{- $calls = prepend $calls (dict "kind" (trimSuffix "WebhookConfiguration" $kind | lower) "name" $name "service" (dig "clientConfig" "service" (dict) .)) -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
  {{- end -}}

  {{- $pod := dig "spec" "template" (dict) $workload -}}
  {{- $labels := dig "metadata" "labels" (dict) $pod -}}
  {{- $services := list -}}
  {{- $targets := list -}}
  {{- $stray := "" -}}
  {{- range $call := $calls -}}
  {{- with .service -}}
    {{- $selector := get $selectors (toString .name) | default dict -}}
    {{- if and $selector (eq (toString .namespace) $.Release.Namespace) (deepEqual (merge (dict) $selector $labels) $labels) -}}
      {{- $services = append $services .name | uniq -}}
      {{- $targets = append $targets (print $call.kind "/" $call.name) | uniq -}}
    {{- else -}}
      {{- $stray = printf "%s/%s calls the Service %v/%v" $call.kind $call.name .namespace .name -}}
    {{- end -}}
  {{- end -}}
  {{- end -}}

  {{- $values := .Values.$VALUES | default dict -}}
  {{- $found := dict -}}
  {{- if $services -}}
    {{- $found = dict "services" $services "targets" (sortAlpha $targets) "name" $workload.metadata.name "labels" ($workload.metadata.labels | default dict) -}}
    {{- $_ := set $found "account" (dig "spec" "serviceAccountName" "" $pod | default "default") -}}
    {{- $_ := set $found "source" ($values.source | default "auto") -}}
    {{- $_ := set $found "secret" ($values.secret | default (print (first $services) "$SECRET_SUFFIX")) -}}
    {{- $_ := set $found "roots" (ternary (print (first $services) "-roots") "" (not (empty $values.publishRoots))) -}}
  {{- else if and $workload $stray -}}
    {{- fail (printf "nothing calls %s: %s, which is not in this release or does not select its pods" $workload.metadata.name $stray) -}}
  {{- end -}}
  {{- $_ := set . "hookcert" $found -}}
{{- end -}}
{{- end -}}

{{- /* The variables of the container that serves the webhooks. */ -}}
{{- define "$CHART.hookcert.env" -}}
{{- include "$CHART.hookcert.find" . -}}
{{- $values := .Values.$VALUES | default dict -}}
{{- with .hookcert -}}
{{- if .isReading -}}
- name: HOOKCERT_IS_HERE
{{- else -}}
- name: WEBHOOK_CERT_BOOTSTRAP
  value: "true"
{{- $targets := concat .targets (ternary (list (print "configmap/" .roots)) (list) (ne .roots "")) }}
{{- $extraNames := list }}
{{- range rest .services }}{{ $extraNames = append $extraNames (printf "%s.%s.svc" . $.Release.Namespace) }}{{ end }}
{{- $variables := dict "SERVICE" (first .services) "SECRET" .secret "TARGETS" (join "," $targets) "EXTRA_NAMES" (join "," $extraNames) "SOURCE" .source }}
{{- range $name, $value := merge $variables (dict "SOURCE_SECRET" $values.sourceSecret "ISSUER" $values.issuer "FALLBACK" $values.fallback) }}
{{- if $value }}
- name: WEBHOOK_CERT_{{ $name }}
  value: {{ quote $value }}
{{- end }}
{{- end }}
{{- end -}}
{{- end -}}
{{- end -}}

{{- include "$CHART.hookcert.find" . -}}
{{- if .hookcert }}
{{- $found := .hookcert }}
{{- $values := .Values.$VALUES | default dict }}
{{- $name := print $found.name "-hookcert" }}
{{- $namespace := .Release.Namespace }}

{{- /* The operator refuses these values too, but only once Helm has changed the roles of the running pods. */}}
{{- $needSecret := list "ca" "secret" "cert-manager" "service-ca" }}
{{- $sources := concat (list "auto" "self-signed" "files") $needSecret }}
{{- if not (has $found.source $sources) }}
  {{- fail (printf "$VALUES.source is %q; want one of %s" (toString $found.source) (join ", " $sources)) }}
{{- end }}
{{- if and (ne $found.source "auto") (eq (has $found.source $needSecret) (empty $values.sourceSecret)) }}
  {{- fail (printf "$VALUES.sourceSecret must be set for the sources %s, and empty for self-signed and files" (join ", " $needSecret)) }}
{{- end }}
{{- if eq (eq $found.source "cert-manager") (empty $values.issuer) }}
  {{- fail "$VALUES.issuer must be set for the source cert-manager, and empty for the others" }}
{{- end }}
{{- if eq $found.account "default" }}
  {{- fail (print $found.name " runs as the ServiceAccount default, so every pod that names no other could read its CA's key; give it an account of its own") }}
{{- end }}

{{- $signs := or $values.fallback (has $found.source (list "auto" "self-signed")) }}
{{- $resources := dict
  "validating" (list "admissionregistration.k8s.io" "validatingwebhookconfigurations") "mutating" (list "admissionregistration.k8s.io" "mutatingwebhookconfigurations")
  "crd" (list "apiextensions.k8s.io" "customresourcedefinitions") "apiservice" (list "apiregistration.k8s.io" "apiservices") }}
{{- $confined := list }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}.{{ $namespace }}
  labels: {{ toJson $found.labels }}
rules:
{{- range $found.targets }}
{{- $resource := get $resources (dir .) }}
{{- $confined = append $confined (dict "apiGroups" (initial $resource) "apiVersions" (list "*") "resources" (rest $resource) "operations" (list "UPDATE") "resourceNames" (list (base .))) }}
- {apiGroups: [{{ first $resource }}], resources: [{{ last $resource }}], resourceNames: [{{ base . | quote }}], verbs: [list, watch, patch]}
{{- end }}
- {apiGroups: [config.openshift.io], resources: [apiservers], resourceNames: [cluster], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-binding.{{ $namespace }}
  labels: {{ toJson $found.labels }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}.{{ $namespace }}}
subjects:
- {kind: ServiceAccount, name: {{ quote $found.account }}, namespace: {{ quote $namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  labels: {{ toJson $found.labels }}
rules:
{{- if $signs }}
{{- $confined = append $confined (dict "apiGroups" (list "") "apiVersions" (list "*") "resources" (list "secrets") "operations" (list "CREATE") "resourceNames" (list (toString $found.secret))) }}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ quote $found.secret }}], verbs: [get, list, watch, create, patch]}
{{- end }}
{{- with $values.sourceSecret }}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ quote . }}], verbs: [list, watch]}
{{- end }}
{{- if eq $found.source "cert-manager" }}
- {apiGroups: [cert-manager.io], resources: [certificates], resourceNames: [{{ quote $values.sourceSecret }}], verbs: [list, watch, create, patch]}
{{- end }}
{{- if eq $found.source "service-ca" }}
- {apiGroups: [""], resources: [services], resourceNames: [{{ first $found.services | quote }}], verbs: [list, watch, patch]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [openshift-service-ca.crt], verbs: [list, watch]}
{{- end }}
{{- with $found.roots }}
- {apiGroups: [""], resources: [configmaps], resourceNames: [{{ quote . }}], verbs: [list, watch, create, patch]}
{{- end }}
- {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-binding
  namespace: {{ quote $namespace }}
  labels: {{ toJson $found.labels }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
- {kind: ServiceAccount, name: {{ quote $found.account }}, namespace: {{ quote $namespace }}}

{{- if and (dig "policy" true $values) (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- $hosts := list }}
{{- range $found.services }}{{ $hosts = append $hosts (printf "%s.%s.svc" . $namespace) }}{{ end }}
---
$POLICY
{{- end }}
{{- end }}
