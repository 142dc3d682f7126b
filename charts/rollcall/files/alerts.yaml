# Prometheus rules for rollcall. The chart's PrometheusRule is made from this file, and docs/reference/monitoring.md has the runbooks.
# Only the leader exports figures about objects. `max` drops the pod's labels, so an alert outlasts a handover.
groups:
- name: rollcall
  rules:
  - alert: RollcallConfigRejected
    expr: max by (kind, reason) (rollcall_objects{reason=~"Rejected|Invalid"}) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Config was refused, and the proxies do not run what the cluster says.
      description: '{{ $labels.kind }} objects that are {{ $labels.reason }}: {{ $value }}. `rollcall status -A` names them.'

  # Deleting a listener's object takes Envoy's drain time, which is 10 minutes by default.
  - alert: RollcallRolloutStuck
    expr: max by (kind) (rollcall_oldest_pending_seconds) > 15 * 60
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: A change has not reached every proxy in 15 minutes.
      description: 'The oldest unfinished {{ $labels.kind }} rollout began {{ $value | humanizeDuration }} ago. `rollcall status -A` names it.'

  - alert: RollcallSlowConvergence
    expr: |-
      histogram_quantile(0.9, sum by (kind, le) (rate(rollcall_convergence_seconds_bucket[30m]))) > 30
      and sum by (kind) (increase(rollcall_convergence_seconds_count[30m])) >= 5
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: More than one rollout in ten takes over 30 seconds.
      description: 'The 90th percentile of {{ $labels.kind }} rollouts is about {{ $value | humanizeDuration }}.'

  - alert: RollcallNoLeader
    expr: absent(rollcall_leader == 1)
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No rollcall replica leads, or none is scraped.
      description: No verdict is reached or written, every gate is shut, and the other rollcall alerts are blind.

  # A conflict is no failure: the object was edited meanwhile, and the write is made again.
  - alert: RollcallStatusWritesFailing
    expr: |-
      sum(rate(rollcall_status_writes_total{result=~"error|throttled"}[5m]))
      / sum(rate(rollcall_status_writes_total[5m])) > 0.1
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: The API server refuses rollcall's status writes.
      description: '{{ $value | humanizePercentage }} of status writes fail, so conditions are out of date.'

  - alert: RollcallStoreFailing
    expr: max(rollcall_unstored_objects) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: rollcall cannot store the generations that a restart falls back to.
      description: 'Objects whose generations are not stored: {{ $value }}. The log of the leader has the cause.'
