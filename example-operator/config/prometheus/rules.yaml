# For another operator, replace workspace-operator-metrics with its job.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: workspace-operator
spec:
  groups:
  - name: hookcert
    rules:
    - alert: HookcertRenewalOverdue
      expr: time() > hookcert_certificate_renewal_timestamp_seconds{job="workspace-operator-metrics"}
      for: 15m
      labels:
        severity: warning
      annotations:
        summary: The {{ $labels.role }} certificate of {{ $labels.bootstrapper }} was not renewed as planned.
        runbook_url: https://github.com/hookcert/hookcert/blob/main/docs/monitoring.md#hookcertrenewaloverdue

    # The margin is the first of these that applies. OLM and Service CA both issue
    # for 730 days and announce no renewal time; only Service CA supplies its CA.
    - alert: HookcertExpiryNear
      expr: |
        hookcert_certificate_expiration_timestamp_seconds{job="workspace-operator-metrics"} - time() < (
          # The renewal time is known: a third of the time from then to expiry.
          clamp_max((hookcert_certificate_expiration_timestamp_seconds - hookcert_certificate_renewal_timestamp_seconds{job="workspace-operator-metrics"}) / 3, 7 * 86400)
          or
          # Service CA renews with an hour left.
          (
            0 * (abs(hookcert_certificate_expiration_timestamp_seconds{role="serving"} - hookcert_certificate_not_before_timestamp_seconds - 730 * 86400) < 86400) + 30 * 60
            and ignoring (role) hookcert_certificate_expiration_timestamp_seconds{role="ca"}
          )
          or
          # OLM renews with a day left.
          0 * (abs(hookcert_certificate_expiration_timestamp_seconds{role="serving"} - hookcert_certificate_not_before_timestamp_seconds - 730 * 86400) < 86400) + 12 * 3600
          or
          # Anything else: a tenth of its validity.
          clamp_max((hookcert_certificate_expiration_timestamp_seconds - hookcert_certificate_not_before_timestamp_seconds) / 10, 7 * 86400)
        )
      for: 2m
      labels:
        severity: critical
      annotations:
        summary: The {{ $labels.role }} certificate of {{ $labels.bootstrapper }} has {{ $value | humanizeDuration }} left.
        runbook_url: https://github.com/hookcert/hookcert/blob/main/docs/monitoring.md#hookcertexpirynear

    - alert: HookcertTargetUntrusted
      expr: hookcert_target_trusted{job="workspace-operator-metrics"} == 0
      for: 2m
      labels:
        severity: critical
      annotations:
        summary: "{{ $labels.kind }} {{ $labels.name }} does not trust the certificate of {{ $labels.bootstrapper }}."
        runbook_url: https://github.com/hookcert/hookcert/blob/main/docs/monitoring.md#hookcerttargetuntrusted

    # A slow rival never uses up the write budget, but in steady state nothing is written.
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

    # A replica with no certificate has no expiry to alert on.
    - alert: HookcertNotReady
      expr: hookcert_ready{job="workspace-operator-metrics"} == 0
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: A replica of {{ $labels.bootstrapper }} has no trusted certificate.
        runbook_url: https://github.com/hookcert/hookcert/blob/main/docs/monitoring.md#hookcertnotready

    - alert: HookcertProblemLasting
      expr: hookcert_problems{job="workspace-operator-metrics", reason!~"Rival|Untrusted"} > 0
      for: 30m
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
