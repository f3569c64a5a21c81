# Run by `make alerts-check`. Time starts at 0, so a timestamp is seconds from the
# start of the case. Samples are 30 seconds apart, as the ServiceMonitor has them.
# Each check lists every alert that fires.
#
# A fault begins at 0 unless its case says otherwise, and its series change as late
# as they can: after the library's own delay and one scrape.
rule_files: [../../.cache/rules.yaml]
evaluation_interval: 30s
tests:
# Healthy installations. No alert may fire at any time.

- name: a healthy self-signed certificate is silent
  interval: 30s
  input_series:
  - &up {series: 'up{job="workspace-operator-metrics",namespace="ns",instance="a"}', values: 1+0x140}
  - &ready {series: 'hookcert_ready{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook"}', values: 1+0x140}
  - {series: 'hookcert_certificate_expiration_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="serving"}', values: 7776000+0x140}
  - {series: 'hookcert_certificate_renewal_deadline_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="serving"}', values: 7171200+0x140}
  - {series: 'hookcert_certificate_renewal_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="serving"}', values: 5184000+0x140}
  - {series: 'hookcert_certificate_expiration_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="ca"}', values: 63072000+0x140}
  - {series: 'hookcert_certificate_renewal_deadline_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="ca"}', values: 62467200+0x140}
  - {series: 'hookcert_certificate_renewal_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="ca"}', values: 41990400+0x140}
  - {series: 'hookcert_target_trusted{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",kind="APIService",name="v1.example.com"}', values: 1+0x140}
  - {series: 'hookcert_fallback_active{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook"}', values: 0+0x140}
  - {series: 'hookcert_problems{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",reason="Rival"}', values: 0+0x140}
  - {series: 'hookcert_problems{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",reason="Forbidden"}', values: 0+0x140}
  - {series: 'hookcert_problems{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",reason="TargetMissing"}', values: 0+0x140}
  - {series: 'hookcert_problems{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",reason="NotCalled"}', values: 0+0x140}
  - {series: 'hookcert_bundle_writes_total{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook"}', values: 3+0x140}
  promql_expr_test:
  - expr: &ever count by (alertname) (count_over_time(ALERTS{alertstate="firing"}[2h]))
    eval_time: 60m
    exp_samples: []

- name: a first install with a slow image pull, a slow issuer and a late target is silent
  interval: 30s
  input_series:
  - {series: 'up{job="workspace-operator-metrics",namespace="ns",instance="a"}', values: 0+0x11 1+0x120}
  - {series: 'hookcert_ready{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook"}', values: _x12 0+0x3 1+0x120}
  - {series: 'hookcert_target_trusted{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",kind="APIService",name="v1.example.com"}', values: _x12 0+0x3 1+0x120}
  - {series: 'hookcert_problems{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",reason="TargetMissing"}', values: _x12 0 0 1+0x3 0+0x120}
  promql_expr_test:
  - expr: *ever
    eval_time: 60m
    exp_samples: []

- name: a rolling restart is silent
  interval: 30s
  input_series:
  - {series: 'up{job="workspace-operator-metrics",namespace="ns",instance="a"}', values: 1+0x7 0 stale}
  - {series: 'hookcert_ready{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook"}', values: 1+0x6 0 stale}
  - {series: 'hookcert_target_trusted{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",kind="APIService",name="v1.example.com"}', values: 1+0x7 stale}
  - {series: 'up{job="workspace-operator-metrics",namespace="ns",instance="b"}', values: 1+0x11 0 stale}
  - {series: 'hookcert_ready{job="workspace-operator-metrics",namespace="ns",instance="b",bootstrapper="ns/webhook"}', values: 1+0x10 0 stale}
  - {series: 'hookcert_target_trusted{job="workspace-operator-metrics",namespace="ns",instance="b",bootstrapper="ns/webhook",kind="APIService",name="v1.example.com"}', values: 1+0x11 stale}
  - {series: 'up{job="workspace-operator-metrics",namespace="ns",instance="c"}', values: _x4 0 1+0x130}
  - {series: 'hookcert_ready{job="workspace-operator-metrics",namespace="ns",instance="c",bootstrapper="ns/webhook"}', values: _x5 0 1+0x130}
  - {series: 'hookcert_target_trusted{job="workspace-operator-metrics",namespace="ns",instance="c",bootstrapper="ns/webhook",kind="APIService",name="v1.example.com"}', values: _x5 0 1+0x130}
  - {series: 'up{job="workspace-operator-metrics",namespace="ns",instance="d"}', values: _x8 0 1+0x130}
  - {series: 'hookcert_ready{job="workspace-operator-metrics",namespace="ns",instance="d",bootstrapper="ns/webhook"}', values: _x9 0 1+0x130}
  - {series: 'hookcert_target_trusted{job="workspace-operator-metrics",namespace="ns",instance="d",bootstrapper="ns/webhook",kind="APIService",name="v1.example.com"}', values: _x9 0 1+0x130}
  promql_expr_test:
  - expr: *ever
    eval_time: 60m
    exp_samples: []

- name: a lone replica that is replaced within two minutes is silent
  interval: 30s
  input_series:
  - {series: 'up{job="workspace-operator-metrics",namespace="ns",instance="a"}', values: 1+0x3 stale}
  - {series: 'hookcert_ready{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook"}', values: 1+0x3 stale}
  - {series: 'up{job="workspace-operator-metrics",namespace="ns",instance="b"}', values: _x5 0 0 1+0x130}
  - {series: 'hookcert_ready{job="workspace-operator-metrics",namespace="ns",instance="b",bootstrapper="ns/webhook"}', values: _x7 0 1+0x130}
  promql_expr_test:
  - expr: *ever
    eval_time: 60m
    exp_samples: []

- name: a renewal on time is silent
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'hookcert_certificate_expiration_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="serving"}', values: 2592000+0x10 7776000+0x130}
  - {series: 'hookcert_certificate_renewal_deadline_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="serving"}', values: 1987200+0x10 7171200+0x130}
  - {series: 'hookcert_certificate_renewal_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="serving"}', values: 300+0x10 5184000+0x130}
  promql_expr_test:
  - expr: *ever
    eval_time: 60m
    exp_samples: []

- name: a ten-minute certificate is silent until its renewal
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'hookcert_certificate_expiration_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="serving"}', values: 600+0x140}
  - {series: 'hookcert_certificate_renewal_deadline_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="serving"}', values: 533+0x140}
  - {series: 'hookcert_certificate_renewal_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="serving"}', values: 400+0x140}
  promql_expr_test:
  - expr: *ever
    eval_time: 7m
    exp_samples: []

- name: OLM's certificate is silent with a day left
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'hookcert_certificate_expiration_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="serving"}', values: 86400+0x140}
  - {series: 'hookcert_certificate_renewal_deadline_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="serving"}', values: 43200+0x140}
  promql_expr_test:
  - expr: *ever
    eval_time: 60m
    exp_samples: []

- name: a bundle that is repaired at once is silent, even just after a start
  interval: 30s
  input_series:
  - *up
  - {series: 'hookcert_ready{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook"}', values: 0 1+0x140}
  - {series: 'hookcert_target_trusted{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",kind="APIService",name="v1.example.com"}', values: 0 1 1 0 1+0x140}
  promql_expr_test:
  - expr: *ever
    eval_time: 60m
    exp_samples: []

- name: two upgrades that each wipe 50 bundles are silent
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'hookcert_bundle_writes_total{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook"}', values: 0+0x9 50+0x19 100+0x110}
  promql_expr_test:
  - expr: *ever
    eval_time: 60m
    exp_samples: []

- name: a short loss of the API server is silent
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'hookcert_problems{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",reason="APIError"}', values: 0 1+0x7 0+0x130}
  promql_expr_test:
  - expr: *ever
    eval_time: 60m
    exp_samples: []

- name: uninstalling from one of two namespaces is silent
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'up{job="workspace-operator-metrics",namespace="old",instance="b"}', values: 1 1 stale}
  - {series: 'hookcert_ready{job="workspace-operator-metrics",namespace="old",instance="b",bootstrapper="old/webhook"}', values: 1 1 stale}
  promql_expr_test:
  - expr: *ever
    eval_time: 60m
    exp_samples: []

- name: another operator's trouble is silent
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'up{job="other",namespace="ns",instance="b"}', values: 1+0x140}
  - {series: 'hookcert_ready{job="other",namespace="ns",instance="b",bootstrapper="ns/webhook"}', values: 0+0x140}
  - {series: 'up{job="other",namespace="else",instance="c"}', values: 1+0x140}
  - {series: 'hookcert_ready{job="other",namespace="else",instance="c",bootstrapper="ns/webhook"}', values: 1+0x140}
  - {series: 'hookcert_target_trusted{job="other",namespace="else",instance="c",bootstrapper="ns/webhook",kind="APIService",name="v1.example.com"}', values: 1 0 1 0+0x140}
  - {series: 'hookcert_problems{job="other",namespace="else",instance="c",bootstrapper="ns/webhook",reason="NotCalled"}', values: 1+0x140}
  - {series: 'hookcert_certificate_expiration_timestamp_seconds{job="other",namespace="ns",instance="b",bootstrapper="ns/webhook",role="serving"}', values: 0+0x140}
  - {series: 'hookcert_certificate_renewal_deadline_timestamp_seconds{job="other",namespace="ns",instance="b",bootstrapper="ns/webhook",role="serving"}', values: -86400+0x140}
  promql_expr_test:
  - expr: *ever
    eval_time: 60m
    exp_samples: []

# Calls fail. Each case pages within five minutes.

- name: a target rejects a ready replica's certificate
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'hookcert_target_trusted{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",kind="APIService",name="v1.example.com"}', values: 1 0+0x18 1+0x20}
  - {series: 'hookcert_problems{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",reason="Untrusted"}', values: 0 0 1+0x17 0+0x20}
  promql_expr_test:
  - expr: &firing count by (alertname, severity) (ALERTS{alertstate="firing"})
    eval_time: 2m
    exp_samples: []
  - expr: *firing
    eval_time: 3m
    exp_samples: [{labels: '{alertname="HookcertTargetUntrusted",severity="critical"}', value: 1}]
  - expr: *firing
    eval_time: 9m
    exp_samples: [{labels: '{alertname="HookcertTargetUntrusted",severity="critical"}', value: 1}]
  - expr: *firing
    eval_time: 11m
    exp_samples: []

- name: a target rejects only one of two ready replicas
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'hookcert_target_trusted{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",kind="APIService",name="v1.example.com"}', values: 1+0x140}
  - &upB {series: 'up{job="workspace-operator-metrics",namespace="ns",instance="b"}', values: 1+0x140}
  - &readyB {series: 'hookcert_ready{job="workspace-operator-metrics",namespace="ns",instance="b",bootstrapper="ns/webhook"}', values: 1+0x140}
  - {series: 'hookcert_target_trusted{job="workspace-operator-metrics",namespace="ns",instance="b",bootstrapper="ns/webhook",kind="APIService",name="v1.example.com"}', values: 1 0+0x20}
  promql_expr_test:
  - expr: *firing
    eval_time: 3m
    exp_samples: [{labels: '{alertname="HookcertTargetUntrusted",severity="critical"}', value: 1}]

- name: a rival makes a target flap
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'hookcert_target_trusted{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",kind="APIService",name="v1.example.com"}', values: 1 0 1 0 1 0 1 0 1 0 1+0x50}
  promql_expr_test:
  - expr: *firing
    eval_time: 1m
    exp_samples: []
  - expr: *firing
    eval_time: 2m
    exp_samples: [{labels: '{alertname="HookcertTargetFlapping",severity="critical"}', value: 1}]
  - expr: *firing
    eval_time: 15m
    exp_samples: []

- name: a rival undoes each repair just before HookcertTargetUntrusted would fire
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'hookcert_target_trusted{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",kind="APIService",name="v1.example.com"}', values: 1 0 0 0 0 1 0 0 0 0 1 0 0 0 0 1}
  - {series: 'hookcert_problems{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",reason="Rival"}', values: 0 1+0x20}
  promql_expr_test:
  - expr: *firing
    eval_time: 3m
    exp_samples: [{labels: '{alertname="HookcertTargetFlapping",severity="critical"}', value: 1}]
  - expr: *firing
    eval_time: 7m
    exp_samples:
    - {labels: '{alertname="HookcertTargetFlapping",severity="critical"}', value: 1}
    - {labels: '{alertname="HookcertRivalWriter",severity="warning"}', value: 1}

- name: a named target does not exist
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'hookcert_problems{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",reason="TargetMissing"}', values: 0 0 0 1+0x16 0+0x20}
  - *upB
  - *readyB
  - {series: 'hookcert_problems{job="workspace-operator-metrics",namespace="ns",instance="b",bootstrapper="ns/webhook",reason="TargetMissing"}', values: 0 0 0 1+0x16 0+0x20}
  promql_expr_test:
  - expr: *firing
    eval_time: 3m
    exp_samples: []
  - expr: *firing
    eval_time: 4m
    exp_samples: [{labels: '{alertname="HookcertTargetMissing",severity="critical"}', value: 1}]
  - expr: *firing
    eval_time: 9m
    exp_samples: [{labels: '{alertname="HookcertTargetMissing",severity="critical"}', value: 1}]
  - expr: *firing
    eval_time: 11m
    exp_samples: []

- name: the targets call another Service
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'hookcert_problems{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",reason="NotCalled"}', values: 0 0 0 1+0x16 0+0x20}
  promql_expr_test:
  - expr: *firing
    eval_time: 3m
    exp_samples: []
  - expr: *firing
    eval_time: 4m
    exp_samples: [{labels: '{alertname="HookcertNotCalled",severity="critical"}', value: 1}]
  - expr: *firing
    eval_time: 9m
    exp_samples: [{labels: '{alertname="HookcertNotCalled",severity="critical"}', value: 1}]
  - expr: *firing
    eval_time: 11m
    exp_samples: []

- name: no replica becomes ready
  interval: 30s
  input_series:
  - *up
  - {series: 'hookcert_ready{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook"}', values: 0+0x29 1+0x9}
  - {series: 'hookcert_target_trusted{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",kind="APIService",name="v1.example.com"}', values: 0+0x29 1+0x9}
  - *upB
  - {series: 'hookcert_ready{job="workspace-operator-metrics",namespace="ns",instance="b",bootstrapper="ns/webhook"}', values: 0+0x39}
  promql_expr_test:
  - expr: *firing
    eval_time: 2m
    exp_samples: []
  - expr: *firing
    eval_time: 4m
    exp_samples: [{labels: '{alertname="HookcertNoReadyReplica",severity="critical"}', value: 1}]
  - expr: *firing
    eval_time: 12m
    exp_samples:
    - {labels: '{alertname="HookcertNoReadyReplica",severity="critical"}', value: 1}
    - {labels: '{alertname="HookcertNotReady",severity="warning"}', value: 2}
  - expr: *firing
    eval_time: 16m
    exp_samples: [{labels: '{alertname="HookcertNotReady",severity="warning"}', value: 1}]

- name: one of two servers in a process has no ready replica
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'hookcert_ready{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/second"}', values: 0+0x140}
  promql_expr_test:
  - expr: *firing
    eval_time: 4m
    exp_samples: [{labels: '{alertname="HookcertNoReadyReplica",severity="critical"}', value: 1}]

- name: every replica stops answering
  interval: 30s
  input_series:
  - {series: 'up{job="workspace-operator-metrics",namespace="ns",instance="a"}', values: 1 0+0x40}
  - {series: 'hookcert_ready{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook"}', values: 1 stale}
  promql_expr_test:
  - expr: *firing
    eval_time: 3m
    exp_samples: []
  - expr: *firing
    eval_time: 4m
    exp_samples: [{labels: '{alertname="HookcertNoReadyReplica",severity="critical"}', value: 1}]
  - expr: *firing
    eval_time: 15m
    exp_samples:
    - {labels: '{alertname="HookcertNoReadyReplica",severity="critical"}', value: 1}
    - {labels: '{alertname="HookcertMetricsAbsent",severity="warning"}', value: 1}

- name: every replica is deleted
  interval: 30s
  input_series:
  - {series: 'up{job="workspace-operator-metrics",namespace="ns",instance="a"}', values: 1 1 1 stale}
  - {series: 'hookcert_ready{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook"}', values: 1 1 1 stale}
  promql_expr_test:
  - expr: *firing
    eval_time: 3m
    exp_samples: []
  - expr: *firing
    eval_time: 5m
    exp_samples: [{labels: '{alertname="HookcertNoReadyReplica",severity="critical"}', value: 1}]

- name: the replicas stop answering and are then deleted, and the alert keeps its namespace
  interval: 30s
  input_series:
  - {series: 'up{job="workspace-operator-metrics",namespace="ns",instance="a"}', values: 1 0 0 0 0 stale}
  - {series: 'hookcert_ready{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook"}', values: 1 stale}
  promql_expr_test:
  - expr: count by (alertname, namespace) (ALERTS{alertstate="firing"})
    eval_time: 4m
    exp_samples: [{labels: '{alertname="HookcertNoReadyReplica",namespace="ns"}', value: 1}]

- name: a first install beside a healthy one of the same name in another namespace is silent
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'up{job="workspace-operator-metrics",namespace="other",instance="b"}', values: 0+0x11 1+0x120}
  - {series: 'hookcert_ready{job="workspace-operator-metrics",namespace="other",instance="b",bootstrapper="other/webhook"}', values: _x12 1+0x120}
  promql_expr_test:
  - expr: *ever
    eval_time: 60m
    exp_samples: []

- name: the only replica is in a crash loop
  interval: 30s
  input_series:
  - {series: 'up{job="workspace-operator-metrics",namespace="ns",instance="a"}', values: 1 0 1 0 0 1 0 0 0 1 0}
  - {series: 'hookcert_ready{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook"}', values: 1 stale 0 stale _ 0 stale _ _ 0 stale}
  promql_expr_test:
  - expr: *firing
    eval_time: 4m
    exp_samples: [{labels: '{alertname="HookcertNoReadyReplica",severity="critical"}', value: 1}]
  - expr: *firing
    eval_time: 5m
    exp_samples: [{labels: '{alertname="HookcertNoReadyReplica",severity="critical"}', value: 1}]

- name: the certificate has expired
  interval: 30s
  input_series:
  - *up
  - {series: 'hookcert_ready{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook"}', values: 1 0+0x140}
  - {series: 'hookcert_certificate_expiration_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="serving"}', values: 0+0x140}
  - {series: 'hookcert_certificate_renewal_deadline_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="serving"}', values: -604800+0x140}
  promql_expr_test:
  - expr: *firing
    eval_time: 4m
    exp_samples:
    - {labels: '{alertname="HookcertExpiryNear",severity="critical"}', value: 1}
    - {labels: '{alertname="HookcertNoReadyReplica",severity="critical"}', value: 1}
  - expr: *firing
    eval_time: 60m
    exp_samples:
    - {labels: '{alertname="HookcertExpiryNear",severity="critical"}', value: 1}
    - {labels: '{alertname="HookcertNoReadyReplica",severity="critical"}', value: 1}
    - {labels: '{alertname="HookcertNotReady",severity="warning"}', value: 1}

- name: a certificate made in memory cannot be published
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'hookcert_problems{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",reason="InMemory"}', values: 0 1+0x20}
  - {series: 'hookcert_target_trusted{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",kind="APIService",name="v1.example.com"}', values: 1 0+0x20}
  promql_expr_test:
  - expr: *firing
    eval_time: 3m
    exp_samples: [{labels: '{alertname="HookcertTargetUntrusted",severity="critical"}', value: 1}]
  - expr: *firing
    eval_time: 6m
    exp_samples:
    - {labels: '{alertname="HookcertTargetUntrusted",severity="critical"}', value: 1}
    - {labels: '{alertname="HookcertProblemLasting",severity="warning"}', value: 1}

# Calls will fail at expiry. Each case pages within five minutes of the renewal deadline.

- name: a supplied 730-day certificate has a week left
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'hookcert_certificate_expiration_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="serving"}', values: 606600+0x140}
  - {series: 'hookcert_certificate_renewal_deadline_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="serving"}', values: 1800+0x140}
  promql_expr_test:
  - expr: *firing
    eval_time: 30m
    exp_samples: []
  - expr: *firing
    eval_time: 33m
    exp_samples: [{labels: '{alertname="HookcertExpiryNear",severity="critical"}', value: 1}]
  alert_rule_test:
  - alertname: HookcertExpiryNear
    eval_time: 60m
    exp_alerts:
    - exp_labels: {severity: critical, job: workspace-operator-metrics, namespace: ns, instance: a, bootstrapper: ns/webhook, role: serving}
      exp_annotations:
        summary: The serving certificate of ns/webhook has 6d 23h 30m 0s left.
        runbook_url: https://github.com/hookcert/hookcert/blob/main/docs/monitoring.md#hookcertexpirynear

- name: a supplied CA has a week left
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'hookcert_certificate_expiration_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="ca"}', values: 604800+0x140}
  - {series: 'hookcert_certificate_renewal_deadline_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="ca"}', values: 0+0x140}
  promql_expr_test:
  - expr: *firing
    eval_time: 3m
    exp_samples: [{labels: '{alertname="HookcertExpiryNear",severity="critical"}', value: 1}]

- name: OLM has not renewed with half a day left
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'hookcert_certificate_expiration_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="serving"}', values: 43200+0x140}
  - {series: 'hookcert_certificate_renewal_deadline_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="serving"}', values: 0+0x140}
  promql_expr_test:
  - expr: *firing
    eval_time: 3m
    exp_samples: [{labels: '{alertname="HookcertExpiryNear",severity="critical"}', value: 1}]

- name: Service CA has not renewed with half an hour left
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'hookcert_certificate_expiration_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="serving"}', values: 3600+0x140}
  - {series: 'hookcert_certificate_renewal_deadline_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="serving"}', values: 1800+0x140}
  promql_expr_test:
  - expr: *ever
    eval_time: 30m
    exp_samples: []
  - expr: *firing
    eval_time: 33m
    exp_samples: [{labels: '{alertname="HookcertExpiryNear",severity="critical"}', value: 1}]

- name: a renewal stays missed
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'hookcert_certificate_expiration_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="serving"}', values: 606600+0x140}
  - {series: 'hookcert_certificate_renewal_deadline_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="serving"}', values: 1800+0x140}
  - {series: 'hookcert_certificate_renewal_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="serving"}', values: -1985400+0x140}
  promql_expr_test:
  - expr: *firing
    eval_time: 25m
    exp_samples: [{labels: '{alertname="HookcertRenewalOverdue",severity="warning"}', value: 1}]
  - expr: *firing
    eval_time: 33m
    exp_samples:
    - {labels: '{alertname="HookcertRenewalOverdue",severity="warning"}', value: 1}
    - {labels: '{alertname="HookcertExpiryNear",severity="critical"}', value: 1}

- name: the next certificate stays held back
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'hookcert_target_trusted{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",kind="APIService",name="v1.example.com"}', values: 1+0x140}
  - {series: 'hookcert_problems{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",reason="HeldBack"}', values: 0 1+0x140}
  - {series: 'hookcert_certificate_expiration_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="serving"}', values: 606600+0x140}
  - {series: 'hookcert_certificate_renewal_deadline_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="serving"}', values: 1800+0x140}
  promql_expr_test:
  - expr: *firing
    eval_time: 4m
    exp_samples: []
  - expr: *firing
    eval_time: 6m
    exp_samples: [{labels: '{alertname="HookcertProblemLasting",severity="warning"}', value: 1}]
  - expr: *firing
    eval_time: 33m
    exp_samples:
    - {labels: '{alertname="HookcertProblemLasting",severity="warning"}', value: 1}
    - {labels: '{alertname="HookcertExpiryNear",severity="critical"}', value: 1}

# Calls pass, or the replica cannot tell. Each case warns, and none pages.

- name: a rollout stalls while the old replica serves
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'hookcert_target_trusted{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",kind="APIService",name="v1.example.com"}', values: 1+0x140}
  - *upB
  - {series: 'hookcert_ready{job="workspace-operator-metrics",namespace="ns",instance="b",bootstrapper="ns/webhook"}', values: 0+0x140}
  - {series: 'hookcert_target_trusted{job="workspace-operator-metrics",namespace="ns",instance="b",bootstrapper="ns/webhook",kind="APIService",name="v1.example.com"}', values: 0+0x140}
  - {series: 'hookcert_problems{job="workspace-operator-metrics",namespace="ns",instance="b",bootstrapper="ns/webhook",reason="Untrusted"}', values: 1+0x140}
  - {series: 'hookcert_problems{job="workspace-operator-metrics",namespace="ns",instance="b",bootstrapper="ns/webhook",reason="NotCalled"}', values: 1+0x140}
  - {series: 'hookcert_problems{job="workspace-operator-metrics",namespace="ns",instance="b",bootstrapper="ns/webhook",reason="TargetMissing"}', values: 1+0x140}
  promql_expr_test:
  - expr: *ever
    eval_time: 9m
    exp_samples: []
  - expr: *firing
    eval_time: 11m
    exp_samples: [{labels: '{alertname="HookcertNotReady",severity="warning"}', value: 1}]
  - expr: *firing
    eval_time: 60m
    exp_samples: [{labels: '{alertname="HookcertNotReady",severity="warning"}', value: 1}]

- name: a target flaps only for a replica that is not ready
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'hookcert_target_trusted{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",kind="APIService",name="v1.example.com"}', values: 1+0x140}
  - *upB
  - {series: 'hookcert_ready{job="workspace-operator-metrics",namespace="ns",instance="b",bootstrapper="ns/webhook"}', values: 0+0x140}
  - {series: 'hookcert_target_trusted{job="workspace-operator-metrics",namespace="ns",instance="b",bootstrapper="ns/webhook",kind="APIService",name="v1.example.com"}', values: 1 0 1 0 1 0 1 0}
  promql_expr_test:
  - expr: *ever
    eval_time: 9m
    exp_samples: []

- name: a migration stalls while the release before hookcert serves
  interval: 30s
  input_series:
  - *up
  - *upB
  - {series: 'hookcert_ready{job="workspace-operator-metrics",namespace="ns",instance="b",bootstrapper="ns/webhook"}', values: 0+0x140}
  - {series: 'hookcert_target_trusted{job="workspace-operator-metrics",namespace="ns",instance="b",bootstrapper="ns/webhook",kind="APIService",name="v1.example.com"}', values: 0+0x140}
  promql_expr_test:
  - expr: *ever
    eval_time: 9m
    exp_samples: []
  - expr: *firing
    eval_time: 11m
    exp_samples:
    - {labels: '{alertname="HookcertNotReady",severity="warning"}', value: 1}
    - {labels: '{alertname="HookcertMetricsAbsent",severity="warning"}', value: 1}

- name: a renewal is missed
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'hookcert_certificate_expiration_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="serving"}', values: 2592000+0x140}
  - {series: 'hookcert_certificate_renewal_deadline_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="serving"}', values: 1987200+0x140}
  - {series: 'hookcert_certificate_renewal_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="serving"}', values: 0+0x140}
  promql_expr_test:
  - expr: *firing
    eval_time: 10m
    exp_samples: []
  - expr: *firing
    eval_time: 20m
    exp_samples: [{labels: '{alertname="HookcertRenewalOverdue",severity="warning"}', value: 1}]

- name: a CA rotation is missed
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'hookcert_certificate_expiration_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="ca"}', values: 20995200+0x140}
  - {series: 'hookcert_certificate_renewal_deadline_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="ca"}', values: 20390400+0x140}
  - {series: 'hookcert_certificate_renewal_timestamp_seconds{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",role="ca"}', values: 0+0x140}
  promql_expr_test:
  - expr: *firing
    eval_time: 20m
    exp_samples: [{labels: '{alertname="HookcertRenewalOverdue",severity="warning"}', value: 1}]

- name: a rival uses up the write budget
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'hookcert_problems{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",reason="Rival"}', values: 1+0x140}
  promql_expr_test:
  - expr: *firing
    eval_time: 2m
    exp_samples: []
  - expr: *firing
    eval_time: 40m
    exp_samples: [{labels: '{alertname="HookcertRivalWriter",severity="warning"}', value: 1}]

- name: a rival comes every three minutes
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'hookcert_bundle_writes_total{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook"}', values: 0+0x5 1+0x5 2+0x5 3+0x5 4+0x5 5+0x5 6+0x5 7+0x5 8+0x5 9+0x5 10+0x5 11+0x5 12+0x5 13+0x5}
  promql_expr_test:
  - expr: *firing
    eval_time: 40m
    exp_samples: [{labels: '{alertname="HookcertRivalWriter",severity="warning"}', value: 1}]

- name: the fallback lasts
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'hookcert_fallback_active{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook"}', values: 1+0x140}
  promql_expr_test:
  - expr: *firing
    eval_time: 20m
    exp_samples: []
  - expr: *firing
    eval_time: 35m
    exp_samples: [{labels: '{alertname="HookcertFallbackLasting",severity="warning"}', value: 1}]

- name: the Secret cannot be written
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'hookcert_target_trusted{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",kind="APIService",name="v1.example.com"}', values: 1+0x140}
  - {series: 'hookcert_problems{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",reason="InMemory"}', values: 0 1+0x20}
  promql_expr_test:
  - expr: *firing
    eval_time: 4m
    exp_samples: []
  - expr: *firing
    eval_time: 6m
    exp_samples: [{labels: '{alertname="HookcertProblemLasting",severity="warning"}', value: 1}]

- name: a watch stays dead
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'hookcert_target_trusted{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",kind="APIService",name="v1.example.com"}', values: 1+0x140}
  - {series: 'hookcert_problems{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",reason="APIError"}', values: 0 1+0x20}
  promql_expr_test:
  - expr: *firing
    eval_time: 4m
    exp_samples: []
  - expr: *firing
    eval_time: 6m
    exp_samples: [{labels: '{alertname="HookcertProblemLasting",severity="warning"}', value: 1}]

- name: each other problem lasts
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'hookcert_problems{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",reason="ClockSkew"}', values: 1+0x140}
  - {series: 'hookcert_problems{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",reason="Immutable"}', values: 1+0x140}
  - {series: 'hookcert_problems{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",reason="OwnerMissing"}', values: 1+0x140}
  - {series: 'hookcert_problems{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",reason="IssueFailed"}', values: 1+0x140}
  - {series: 'hookcert_problems{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",reason="Forbidden"}', values: 1+0x140}
  - {series: 'hookcert_problems{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",reason="Refused"}', values: 1+0x140}
  - {series: 'hookcert_problems{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",reason="InvalidSource"}', values: 1+0x140}
  - {series: 'hookcert_problems{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",reason="Expiring"}', values: 1+0x140}
  - {series: 'hookcert_problems{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",reason="NotOurs"}', values: 1+0x140}
  - {series: 'hookcert_problems{job="workspace-operator-metrics",namespace="ns",instance="a",bootstrapper="ns/webhook",reason="ExportFailed"}', values: 1+0x140}
  promql_expr_test:
  - expr: *firing
    eval_time: 4m
    exp_samples: []
  - expr: *firing
    eval_time: 6m
    exp_samples: [{labels: '{alertname="HookcertProblemLasting",severity="warning"}', value: 10}]

- name: the job has never been scraped
  interval: 30s
  input_series: []
  promql_expr_test:
  - expr: *ever
    eval_time: 9m
    exp_samples: []
  - expr: *firing
    eval_time: 15m
    exp_samples: [{labels: '{alertname="HookcertMetricsAbsent",severity="warning"}', value: 1}]

- name: scraping has never worked
  interval: 30s
  input_series:
  - {series: 'up{job="workspace-operator-metrics",namespace="ns",instance="a"}', values: 0+0x140}
  promql_expr_test:
  - expr: *ever
    eval_time: 9m
    exp_samples: []
  - expr: *firing
    eval_time: 15m
    exp_samples: [{labels: '{alertname="HookcertMetricsAbsent",severity="warning"}', value: 1}]

- name: one replica gives no metrics
  interval: 30s
  input_series:
  - *up
  - *ready
  - {series: 'up{job="workspace-operator-metrics",namespace="ns",instance="b"}', values: 0+0x140}
  promql_expr_test:
  - expr: *ever
    eval_time: 9m
    exp_samples: []
  - expr: *firing
    eval_time: 15m
    exp_samples: [{labels: '{alertname="HookcertMetricsAbsent",severity="warning"}', value: 1}]

# The API server's own metrics.

- name: old failures, denials and another operator's failures are silent
  interval: 30s
  input_series:
  - *up
  - *ready
  - &apiserver {series: 'up{job="apiserver",instance="api"}', values: 1+0x140}
  - {series: 'apiserver_admission_webhook_rejection_count{job="apiserver",instance="api",name="guard.example.hookcert.io",error_type="calling_webhook_error"}', values: 7+0x140}
  - {series: 'apiserver_admission_webhook_rejection_count{job="apiserver",instance="api",name="guard.example.hookcert.io",error_type="no_error"}', values: 0+5x140}
  - {series: 'apiserver_admission_webhook_fail_open_count{job="apiserver",instance="api",name="policy.other.example"}', values: 0+5x140}
  - {series: 'apiserver_crd_conversion_webhook_duration_seconds_count{job="apiserver",instance="api",crd_name="workspaces.example.hookcert.io",succeeded="true"}', values: 0+5x140}
  promql_expr_test:
  - expr: *ever
    eval_time: 60m
    exp_samples: []

- name: a firewall drops calls from the tenth minute, of which there may be only one
  interval: 30s
  input_series:
  - *up
  - *ready
  - *apiserver
  - {series: 'apiserver_admission_webhook_rejection_count{job="apiserver",instance="api",name="guard.example.hookcert.io",error_type="calling_webhook_error"}', values: _x21 1+0x100}
  - {series: 'apiserver_admission_webhook_fail_open_count{job="apiserver",instance="api",name="creator.example.hookcert.io"}', values: 3+0x20 4+1x10 14+0x100}
  - {series: 'apiserver_crd_conversion_webhook_duration_seconds_count{job="apiserver",instance="api",crd_name="workspaces.example.hookcert.io",succeeded="false"}', values: _x21 2+2x10 22+0x100}
  promql_expr_test:
  - expr: *firing
    eval_time: 13m
    exp_samples:
    - {labels: '{alertname="HookcertWebhookCallsFailing",severity="critical"}', value: 1}
    - {labels: '{alertname="HookcertWebhookSkipped",severity="critical"}', value: 1}
    - {labels: '{alertname="HookcertConversionsFailing",severity="critical"}', value: 1}
  - expr: *firing
    eval_time: 22m
    exp_samples: []

- name: the API server has only the counters that end in _total
  interval: 30s
  input_series:
  - *up
  - *ready
  - *apiserver
  - {series: 'apiserver_admission_webhook_rejection_total{job="apiserver",instance="api",name="guard.example.hookcert.io",error_type="calling_webhook_error"}', values: _x21 1+0x100}
  - {series: 'apiserver_admission_webhook_rejection_total{job="apiserver",instance="api",name="old.example.hookcert.io",error_type="calling_webhook_error"}', values: 3+0x20 4+1x10 14+0x100}
  - {series: 'apiserver_admission_webhook_fail_open_total{job="apiserver",instance="api",name="creator.example.hookcert.io"}', values: _x21 1+0x100}
  - {series: 'apiserver_admission_webhook_fail_open_total{job="apiserver",instance="api",name="old.example.hookcert.io"}', values: 3+0x20 4+1x10 14+0x100}
  promql_expr_test: &two_webhooks_each
  - expr: *firing
    eval_time: 13m
    exp_samples:
    - {labels: '{alertname="HookcertWebhookCallsFailing",severity="critical"}', value: 2}
    - {labels: '{alertname="HookcertWebhookSkipped",severity="critical"}', value: 2}
  - expr: *firing
    eval_time: 22m
    exp_samples: []

- name: the API server has both names for each counter, as 1.38 does
  interval: 30s
  input_series:
  - *up
  - *ready
  - *apiserver
  - {series: 'apiserver_admission_webhook_rejection_count{job="apiserver",instance="api",name="new.example.hookcert.io",error_type="calling_webhook_error"}', values: _x21 1+0x100}
  - {series: 'apiserver_admission_webhook_rejection_count{job="apiserver",instance="api",name="old.example.hookcert.io",error_type="calling_webhook_error"}', values: 3+0x20 4+1x10 14+0x100}
  - {series: 'apiserver_admission_webhook_rejection_total{job="apiserver",instance="api",name="new.example.hookcert.io",error_type="calling_webhook_error"}', values: _x21 1+0x100}
  - {series: 'apiserver_admission_webhook_rejection_total{job="apiserver",instance="api",name="old.example.hookcert.io",error_type="calling_webhook_error"}', values: 3+0x20 4+1x10 14+0x100}
  - {series: 'apiserver_admission_webhook_fail_open_count{job="apiserver",instance="api",name="new.example.hookcert.io"}', values: _x21 1+0x100}
  - {series: 'apiserver_admission_webhook_fail_open_count{job="apiserver",instance="api",name="old.example.hookcert.io"}', values: 3+0x20 4+1x10 14+0x100}
  - {series: 'apiserver_admission_webhook_fail_open_total{job="apiserver",instance="api",name="new.example.hookcert.io"}', values: _x21 1+0x100}
  - {series: 'apiserver_admission_webhook_fail_open_total{job="apiserver",instance="api",name="old.example.hookcert.io"}', values: 3+0x20 4+1x10 14+0x100}
  promql_expr_test: *two_webhooks_each
