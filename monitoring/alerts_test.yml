# promtool test rules monitoring/alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 30s
tests:
  - interval: 30s
    input_series:
      # "busy" falls from 95% to 12% after 30 minutes; "night" falls to none, with next to no traffic.
      - {series: 'avalanche_requests_total{job="shop", rule="busy", answer="memory"}', values: "0+2850x60 171360+360x20"}
      - {series: 'avalanche_requests_total{job="shop", rule="busy", answer="miss"}', values: "0+150x60 11640+2640x20"}
      - {series: 'avalanche_requests_total{job="shop", rule="night", answer="memory"}', values: "0+2850x60 171000+0x20"}
      - {series: 'avalanche_requests_total{job="shop", rule="night", answer="miss"}', values: "0+150x60 9001+1x20"}
    alert_rule_test:
      - {eval_time: 29m, alertname: AvalancheHitRateCollapsed, exp_alerts: []}
      - eval_time: 34m
        alertname: AvalancheHitRateCollapsed
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, rule: busy}
            exp_annotations: {summary: "The hit rate of busy is less than half of what is usual."}
