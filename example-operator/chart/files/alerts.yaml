# The Prometheus Operator sets the label "job" to the name of the metrics Service.
# hookcert's docs/monitoring.md shows how to substitute another operator's job name.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: workspace-operator
spec:
  groups:
  - name: hookcert
    # With a scrape every 30 seconds, each critical alert fires within five minutes of its cause.
    interval: 30s
    rules:
    - alert: HookcertRenewalOverdue
      expr: time() > hookcert_certificate_renewal_timestamp_seconds{job="workspace-operator-metrics"}
      for: 15m
      labels:
        severity: warning
      annotations:
        summary: The {{ $labels.role }} certificate of {{ $labels.bootstrapper }} was not renewed as planned.
        runbook_url: https://github.com/hookcert/hookcert/blob/main/docs/monitoring.md#hookcertrenewaloverdue

    # The first line only provides $value for the summary.
    - alert: HookcertExpiryNear
      expr: |
        hookcert_certificate_expiration_timestamp_seconds{job="workspace-operator-metrics"} - time()
        and time() > hookcert_certificate_renewal_deadline_timestamp_seconds
      for: 2m
      labels:
        severity: critical
      annotations:
        summary: The {{ $labels.role }} certificate of {{ $labels.bootstrapper }} has {{ $value | humanizeDuration }} left.
        runbook_url: https://github.com/hookcert/hookcert/blob/main/docs/monitoring.md#hookcertexpirynear

    # A replica that is not ready gets no calls, so this alert and the next three skip it.
    - alert: HookcertTargetUntrusted
      expr: |
        hookcert_target_trusted{job="workspace-operator-metrics"} == 0
        and ignoring (kind, name) hookcert_ready == 1
      for: 2m
      labels:
        severity: critical
      annotations:
        summary: "{{ $labels.kind }} {{ $labels.name }} does not trust the certificate of {{ $labels.bootstrapper }}."
        runbook_url: https://github.com/hookcert/hookcert/blob/main/docs/monitoring.md#hookcerttargetuntrusted

    # Each repair resets the "for" timer of the alert above. resets() counts only transitions
    # from 1 to 0, so a replica's start adds nothing.
    - alert: HookcertTargetFlapping
      expr: |
        max by (job, namespace, bootstrapper, kind, name) (
          resets(hookcert_target_trusted{job="workspace-operator-metrics"}[10m]) >= 2
          and ignoring (kind, name) hookcert_ready == 1
        )
      labels:
        severity: critical
      annotations:
        summary: "{{ $labels.kind }} {{ $labels.name }} keeps losing its trust in the certificate of {{ $labels.bootstrapper }}."
        runbook_url: https://github.com/hookcert/hookcert/blob/main/docs/monitoring.md#hookcerttargetflapping

    - alert: HookcertTargetMissing
      expr: |
        max by (job, namespace, bootstrapper) (
          hookcert_problems{job="workspace-operator-metrics", reason="TargetMissing"} > 0
          and ignoring (reason) hookcert_ready == 1
        )
      for: 2m
      labels:
        severity: critical
      annotations:
        summary: A target that {{ $labels.bootstrapper }} names does not exist, so the real one may have no caBundle.
        runbook_url: https://github.com/hookcert/hookcert/blob/main/docs/monitoring.md#hookcerttargetmissing

    - alert: HookcertNotCalled
      expr: |
        max by (job, namespace, bootstrapper) (
          hookcert_problems{job="workspace-operator-metrics", reason="NotCalled"} > 0
          and ignoring (reason) hookcert_ready == 1
        )
      for: 2m
      labels:
        severity: critical
      annotations:
        summary: A target of {{ $labels.bootstrapper }} calls another Service, or no target calls this one.
        runbook_url: https://github.com/hookcert/hookcert/blob/main/docs/monitoring.md#hookcertnotcalled

    # Every case gives the same labels, so that a crash loop does not reset the "for" timer,
    # and so that an AlertmanagerConfig, which matches on its namespace, gets the alert.
    - alert: HookcertNoReadyReplica
      expr: |
        count by (job, namespace) (
          # Every replica reports that it is not ready. A pod that responds without hookcert's
          # metrics may be the release before hookcert, which still serves.
          (
            max by (job, namespace, bootstrapper) (hookcert_ready{job="workspace-operator-metrics"}) == 0
            unless on (job, namespace) (up{job="workspace-operator-metrics"} == 1 unless on (job, instance) hookcert_ready)
          )
          or
          # No replica responds, although scraping has worked before.
          (
            last_over_time(hookcert_ready{job="workspace-operator-metrics"}[1d])
            and on (job, namespace) max by (job, namespace) (up{job="workspace-operator-metrics"}) == 0
          )
          or
          # No replica exists.
          (last_over_time(hookcert_ready{job="workspace-operator-metrics"}[1d]) and on (job) absent(up{job="workspace-operator-metrics"}))
        )
      for: 3m
      labels:
        severity: critical
      annotations:
        summary: No replica of the job {{ $labels.job }} is ready to answer webhook calls.
        runbook_url: https://github.com/hookcert/hookcert/blob/main/docs/monitoring.md#hookcertnoreadyreplica

    # A slow write conflict loop never reaches the rate limit, but the steady state has no writes.
    - alert: HookcertRivalWriter
      expr: |
        sum by (job, namespace, bootstrapper) (hookcert_problems{job="workspace-operator-metrics", reason="Rival"}) > 0
        or
        sum by (job, namespace, bootstrapper) (changes(hookcert_bundle_writes_total{job="workspace-operator-metrics"}[1h])) >= 10
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: Another writer keeps undoing the writes of {{ $labels.bootstrapper }}.
        runbook_url: https://github.com/hookcert/hookcert/blob/main/docs/monitoring.md#hookcertrivalwriter

    - alert: HookcertFallbackLasting
      expr: hookcert_fallback_active{job="workspace-operator-metrics"} == 1
      for: 30m
      labels:
        severity: warning
      annotations:
        summary: "{{ $labels.bootstrapper }} serves a self-signed certificate because its source has not delivered."
        runbook_url: https://github.com/hookcert/hookcert/blob/main/docs/monitoring.md#hookcertfallbacklasting

    # While another replica is ready, this is a stalled rollout and calls succeed.
    - alert: HookcertNotReady
      expr: hookcert_ready{job="workspace-operator-metrics"} == 0
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: A replica of {{ $labels.bootstrapper }} has no trusted certificate.
        runbook_url: https://github.com/hookcert/hookcert/blob/main/docs/monitoring.md#hookcertnotready

    # The excluded reasons have alerts of their own.
    - alert: HookcertProblemLasting
      expr: hookcert_problems{job="workspace-operator-metrics", reason!~"Rival|Untrusted|TargetMissing|NotCalled"} > 0
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: "{{ $labels.bootstrapper }} has a lasting problem: {{ $labels.reason }}."
        runbook_url: https://github.com/hookcert/hookcert/blob/main/docs/monitoring.md#hookcertproblemlasting

    - alert: HookcertMetricsAbsent
      expr: |
        up{job="workspace-operator-metrics"} unless on (job, instance) hookcert_ready
        or
        absent(up{job="workspace-operator-metrics"})
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: The job {{ $labels.job }} gives no hookcert metrics, so the other alerts cannot fire.
        runbook_url: https://github.com/hookcert/hookcert/blob/main/docs/monitoring.md#hookcertmetricsabsent

  # No pod can observe a call that never reaches it, so these rules read the API server's metrics. They
  # select by the names of the operator's webhooks and CRDs. A counter appears with its first
  # failure, which increase() misses, so each rule also looks for a counter that is new.
  # Kubernetes 1.38 adds the counters that end in _total, and deprecates those that end in _count.
  - name: hookcert-apiserver
    interval: 30s
    rules:
    - alert: HookcertWebhookCallsFailing
      expr: |
        count by (name) (
          increase(apiserver_admission_webhook_rejection_total{name=~".+[.]example[.]hookcert[.]io", error_type="calling_webhook_error"}[5m]) > 0
          or
          increase(apiserver_admission_webhook_rejection_count{name=~".+[.]example[.]hookcert[.]io", error_type="calling_webhook_error"}[5m]) > 0
          or
          (
            (
              apiserver_admission_webhook_rejection_total{name=~".+[.]example[.]hookcert[.]io", error_type="calling_webhook_error"} > 0
              or
              apiserver_admission_webhook_rejection_count{name=~".+[.]example[.]hookcert[.]io", error_type="calling_webhook_error"} > 0
            )
            unless
            (apiserver_admission_webhook_rejection_total offset 5m or apiserver_admission_webhook_rejection_count offset 5m)
          )
          and on (job, instance) up offset 5m == 1
        )
      for: 2m
      labels:
        severity: critical
      annotations:
        summary: The API server cannot call the webhook {{ $labels.name }}, and refuses the requests that need it.
        runbook_url: https://github.com/hookcert/hookcert/blob/main/docs/monitoring.md#hookcertwebhookcallsfailing

    - alert: HookcertWebhookSkipped
      expr: |
        count by (name) (
          increase(apiserver_admission_webhook_fail_open_total{name=~".+[.]example[.]hookcert[.]io"}[5m]) > 0
          or
          increase(apiserver_admission_webhook_fail_open_count{name=~".+[.]example[.]hookcert[.]io"}[5m]) > 0
          or
          (
            (
              apiserver_admission_webhook_fail_open_total{name=~".+[.]example[.]hookcert[.]io"} > 0
              or
              apiserver_admission_webhook_fail_open_count{name=~".+[.]example[.]hookcert[.]io"} > 0
            )
            unless
            (apiserver_admission_webhook_fail_open_total offset 5m or apiserver_admission_webhook_fail_open_count offset 5m)
          )
          and on (job, instance) up offset 5m == 1
        )
      for: 2m
      labels:
        severity: critical
      annotations:
        summary: The API server cannot call the webhook {{ $labels.name }}, and admits requests without it.
        runbook_url: https://github.com/hookcert/hookcert/blob/main/docs/monitoring.md#hookcertwebhookskipped

    - alert: HookcertConversionsFailing
      expr: |
        count by (crd_name) (
          increase(apiserver_crd_conversion_webhook_duration_seconds_count{crd_name=~".+[.]example[.]hookcert[.]io", succeeded="false"}[5m]) > 0
          or
          (apiserver_crd_conversion_webhook_duration_seconds_count{crd_name=~".+[.]example[.]hookcert[.]io", succeeded="false"} > 0 unless apiserver_crd_conversion_webhook_duration_seconds_count offset 5m)
          and on (job, instance) up offset 5m == 1
        )
      for: 2m
      labels:
        severity: critical
      annotations:
        summary: The API server cannot convert {{ $labels.crd_name }}.
        runbook_url: https://github.com/hookcert/hookcert/blob/main/docs/monitoring.md#hookcertconversionsfailing
