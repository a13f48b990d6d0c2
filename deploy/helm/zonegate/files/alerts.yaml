# Every replica reports every budget, so the rules take the worst report.
groups:
  - name: zonegate
    rules:
      - alert: ZonegateDrainStuck
        expr: |
          sum by (namespace, budget) (rate(zonegate_evictions_total{decision="rejected", budget!=""}[5m])) > 0
          unless on (namespace, budget)
          sum by (namespace, budget) (rate(zonegate_evictions_total{decision="allowed", reason!="dry_run"}[5m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.budget }} has refused evictions for 30 minutes and allowed none."
          runbook: docs/runbook.md#zonegatedrainstuck
      - alert: ZonegateTwoZonesDown
        expr: max by (namespace, zdb) (zdb_status_zones_unhealthy) > 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.zdb }} has pods down in {{ $value }} zones."
          runbook: docs/runbook.md#zonegatetwozonesdown
      - alert: ZonegateViewBroken
        expr: min by (instance, resource) (zonegate_watch_healthy) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot watch {{ $labels.resource }}, so it refuses evictions."
          runbook: docs/runbook.md#zonegateviewbroken
      - alert: ZonegateGateBypassed
        expr: max by (namespace, zdb) (increase(zonegate_ungated_disruptions_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "An available pod of {{ $labels.namespace }}/{{ $labels.zdb }} was removed without a grant."
          runbook: docs/runbook.md#zonegategatebypassed
      - alert: ZonegateBudgetInvalid
        expr: min by (namespace, zdb) (zonegate_zdb_valid) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.zdb }} cannot be evaluated, so it refuses evictions."
          runbook: docs/runbook.md#zonegatebudgetinvalid
      - alert: ZonegateDown
        expr: absent(zonegate_watch_healthy)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of zonegate answers. Its webhook blocks evictions wherever there is a budget.
          runbook: docs/runbook.md#zonegatedown
