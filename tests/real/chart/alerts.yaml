# For `promtool test rules`. Each alert fires on its own fault, waits out its delay, and is silent on a healthy fleet.
rule_files: [../../../charts/rollcall/files/alerts.yaml]
evaluation_interval: 1m
tests:
- name: a healthy fleet, through a handover, a quick fix, conflicts and a short burst of errors
  interval: 1m
  input_series:
  - {series: 'rollcall_leader{pod="a"}', values: 1x20 0x40}
  - {series: 'rollcall_leader{pod="b"}', values: 0x21 1x39}
  - {series: 'rollcall_objects{pod="a",kind="XdsConfig",reason="Rejected"}', values: 0x5 1x3 0x11 stale}
  - {series: 'rollcall_objects{pod="a",kind="XdsConfig",reason="Propagating"}', values: 3x20 stale}
  - {series: 'rollcall_oldest_pending_seconds{pod="a",kind="XdsConfig"}', values: 0+60x11 0x9 stale}
  - {series: 'rollcall_convergence_seconds_bucket{pod="a",kind="XdsConfig",le="30"}', values: 0+19x60}
  - {series: 'rollcall_convergence_seconds_bucket{pod="a",kind="XdsConfig",le="60"}', values: 0+20x60}
  - {series: 'rollcall_convergence_seconds_bucket{pod="a",kind="XdsConfig",le="+Inf"}', values: 0+20x60}
  - {series: 'rollcall_convergence_seconds_count{pod="a",kind="XdsConfig"}', values: 0+20x60}
  # One slow rollout of a kind that is seldom edited.
  - {series: 'rollcall_convergence_seconds_bucket{pod="a",kind="Gateway",le="30"}', values: 0x60}
  - {series: 'rollcall_convergence_seconds_bucket{pod="a",kind="Gateway",le="60"}', values: 0x5 1x55}
  - {series: 'rollcall_convergence_seconds_bucket{pod="a",kind="Gateway",le="+Inf"}', values: 0x5 1x55}
  - {series: 'rollcall_convergence_seconds_count{pod="a",kind="Gateway"}', values: 0x5 1x55}
  - {series: 'rollcall_status_writes_total{pod="a",result="ok"}', values: 0+1x20 20x40}
  - {series: 'rollcall_status_writes_total{pod="a",result="conflict"}', values: 0+5x20 100x40}
  - {series: 'rollcall_status_writes_total{pod="a",result="error"}', values: 0x30 50x30}
  promql_expr_test:
  - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}

- name: a rejection that outlasts a handover
  interval: 1m
  input_series:
  - {series: 'rollcall_objects{pod="a",kind="XdsConfig",reason="Rejected"}', values: 0 2x2 stale}
  - {series: 'rollcall_objects{pod="b",kind="XdsConfig",reason="Rejected"}', values: _x3 2x10}
  - {series: 'rollcall_objects{pod="b",kind="Widget",reason="Invalid"}', values: _x8 1x5}
  alert_rule_test:
  - {alertname: RollcallConfigRejected, eval_time: 5m}
  - alertname: RollcallConfigRejected
    eval_time: 6m
    exp_alerts:
    - exp_labels: {severity: warning, kind: XdsConfig, reason: Rejected}
      exp_annotations:
        summary: Config was refused, and the proxies do not run what the cluster says.
        description: 'XdsConfig objects that are Rejected: 2. `rollcall status -A` names them.'
  promql_expr_test:
  - {expr: 'count(ALERTS{alertstate="firing",reason="Invalid"})', eval_time: 13m, exp_samples: [{labels: '{}', value: 1}]}

- name: a proxy that never answers
  interval: 1m
  input_series:
  - {series: 'rollcall_oldest_pending_seconds{pod="a",kind="XdsConfig"}', values: 0+60x20 0}
  alert_rule_test:
  - {alertname: RollcallRolloutStuck, eval_time: 15m}
  - alertname: RollcallRolloutStuck
    eval_time: 17m
    exp_alerts:
    - exp_labels: {severity: warning, kind: XdsConfig}
      exp_annotations:
        summary: A change has not reached every proxy in 15 minutes.
        description: The oldest unfinished XdsConfig rollout began 17m 0s ago. `rollcall status -A` names it.
  - {alertname: RollcallRolloutStuck, eval_time: 21m}

- name: half of the rollouts are slow, and a follower's counters stay flat
  interval: 1m
  input_series:
  - {series: 'rollcall_convergence_seconds_bucket{pod="a",kind="XdsConfig",le="30"}', values: 0+1x60}
  - {series: 'rollcall_convergence_seconds_bucket{pod="a",kind="XdsConfig",le="60"}', values: 0+2x60}
  - {series: 'rollcall_convergence_seconds_bucket{pod="a",kind="XdsConfig",le="+Inf"}', values: 0+2x60}
  - {series: 'rollcall_convergence_seconds_count{pod="a",kind="XdsConfig"}', values: 0+2x60}
  - {series: 'rollcall_convergence_seconds_bucket{pod="b",kind="XdsConfig",le="30"}', values: 900x60}
  - {series: 'rollcall_convergence_seconds_bucket{pod="b",kind="XdsConfig",le="60"}', values: 900x60}
  - {series: 'rollcall_convergence_seconds_bucket{pod="b",kind="XdsConfig",le="+Inf"}', values: 900x60}
  - {series: 'rollcall_convergence_seconds_count{pod="b",kind="XdsConfig"}', values: 900x60}
  alert_rule_test:
  - {alertname: RollcallSlowConvergence, eval_time: 15m}
  - alertname: RollcallSlowConvergence
    eval_time: 40m
    exp_alerts:
    - exp_labels: {severity: warning, kind: XdsConfig}
      exp_annotations:
        summary: More than one rollout in ten takes over 30 seconds.
        description: The 90th percentile of XdsConfig rollouts is about 54s.

- name: only followers, then a leader, then no replica at all
  interval: 1m
  input_series:
  - {series: 'rollcall_leader{pod="a"}', values: 1 0x4 1x3 stale}
  - {series: 'rollcall_leader{pod="b"}', values: 0x9 stale}
  alert_rule_test:
  - {alertname: RollcallNoLeader, eval_time: 2m}
  - alertname: RollcallNoLeader
    eval_time: 3m
    exp_alerts: &no-leader
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: No rollcall replica leads, or none is scraped.
        description: No verdict is reached or written, every gate is shut, and the other rollcall alerts are blind.
  - {alertname: RollcallNoLeader, eval_time: 7m}
  - {alertname: RollcallNoLeader, eval_time: 13m, exp_alerts: *no-leader}

- name: writes that are refused or throttled
  interval: 1m
  input_series:
  - {series: 'rollcall_status_writes_total{pod="a",result="ok"}', values: 0+2x20}
  - {series: 'rollcall_status_writes_total{pod="a",result="error"}', values: 0+3x20}
  - {series: 'rollcall_status_writes_total{pod="a",result="throttled"}', values: 0+3x20}
  alert_rule_test:
  - {alertname: RollcallStatusWritesFailing, eval_time: 10m}
  - alertname: RollcallStatusWritesFailing
    eval_time: 11m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: The API server refuses rollcall's status writes.
        description: 75% of status writes fail, so conditions are out of date.

- name: generations that cannot be stored, across a handover
  interval: 1m
  input_series:
  - {series: 'rollcall_unstored_objects{pod="a"}', values: 2x4 0x15}
  - {series: 'rollcall_unstored_objects{pod="b"}', values: 0x4 2x15}
  alert_rule_test:
  - {alertname: RollcallStoreFailing, eval_time: 9m}
  - alertname: RollcallStoreFailing
    eval_time: 10m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: rollcall cannot store the generations that a restart falls back to.
        description: 'Objects whose generations are not stored: 2. The log of the leader has the cause.'
