# Unit tests of the alert rules, for `promtool test rules`.
rule_files: [../../deploy/helm/zonegate/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a drain is stuck only if its budget refuses and lets no pod go
    interval: 1m
    input_series:
      - series: zonegate_evictions_total{decision="rejected", namespace="shop", budget="stuck", zone="b"}
        values: 0+12x60
      - series: zonegate_evictions_total{decision="allowed", namespace="shop", budget="stuck", zone="a"}
        values: 3+0x60
      - series: zonegate_evictions_total{decision="rejected", namespace="shop", budget="moving", zone="b"}
        values: 0+12x60
      - series: zonegate_evictions_total{decision="allowed", namespace="shop", budget="moving", zone="a"}
        values: 0+1x60
      - series: zonegate_evictions_total{decision="allowed", reason="dry_run", namespace="shop", budget="stuck", zone="a"}
        values: 0+1x60
    alert_rule_test:
      - {alertname: ZonegateDrainStuck, eval_time: 25m}
      - alertname: ZonegateDrainStuck
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, budget: stuck}
            exp_annotations:
              summary: shop/stuck has refused evictions for 30 minutes and allowed none.
              runbook: docs/runbook.md#zonegatedrainstuck

  - name: two zones down is one alert, however many replicas report one zone or two
    interval: 1m
    input_series:
      - {series: 'zdb_status_zones_unhealthy{namespace="shop", zdb="db", instance="x"}', values: 1+0x9 2+0x9}
      - {series: 'zdb_status_zones_unhealthy{namespace="shop", zdb="db", instance="y"}', values: 1+0x9 2+0x9}
    alert_rule_test:
      - {alertname: ZonegateTwoZonesDown, eval_time: 9m}
      - alertname: ZonegateTwoZonesDown
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, zdb: db}
            exp_annotations:
              summary: shop/db has pods down in 2 zones.
              runbook: docs/runbook.md#zonegatetwozonesdown

  - name: a watch that stays broken alerts, and so does silence
    interval: 1m
    input_series:
      - {series: 'zonegate_watch_healthy{resource="pods", instance="x"}', values: 1 0 0 1 0+0x9 stale}
    alert_rule_test:
      - {alertname: ZonegateViewBroken, eval_time: 7m}
      - alertname: ZonegateViewBroken
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: x, resource: pods}
            exp_annotations:
              summary: x cannot watch pods, so it refuses evictions.
              runbook: docs/runbook.md#zonegateviewbroken
      - {alertname: ZonegateDown, eval_time: 15m}
      - alertname: ZonegateDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of zonegate answers. Its webhook blocks evictions wherever there is a budget.
              runbook: docs/runbook.md#zonegatedown

  - name: one bypass alerts at once and clears by itself
    interval: 1m
    input_series:
      - {series: 'zonegate_ungated_disruptions_total{namespace="shop", zdb="db"}', values: 0+0x4 1+0x30}
    alert_rule_test:
      - {alertname: ZonegateGateBypassed, eval_time: 4m}
      - alertname: ZonegateGateBypassed
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, zdb: db}
            exp_annotations:
              summary: An available pod of shop/db was removed without a grant.
              runbook: docs/runbook.md#zonegategatebypassed
      - {alertname: ZonegateGateBypassed, eval_time: 25m}

  - name: a budget that stays invalid alerts
    interval: 1m
    input_series:
      - {series: 'zonegate_zdb_valid{namespace="shop", zdb="db"}', values: 0+0x15}
      - {series: 'zonegate_zdb_valid{namespace="shop", zdb="web"}', values: 1+0x15}
    alert_rule_test:
      - {alertname: ZonegateBudgetInvalid, eval_time: 9m}
      - alertname: ZonegateBudgetInvalid
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, zdb: db}
            exp_annotations:
              summary: shop/db cannot be evaluated, so it refuses evictions.
              runbook: docs/runbook.md#zonegatebudgetinvalid
