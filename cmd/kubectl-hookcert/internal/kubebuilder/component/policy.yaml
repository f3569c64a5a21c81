# It needs Kubernetes 1.30. For an older cluster, delete both objects with a patch in config/default.
{{ .Policy -}}
