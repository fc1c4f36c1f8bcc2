rule_files: [../../bench/scalelab_lab/monitoring/rules.yml]
evaluation_interval: 1s
tests:
  - name: a troubled lab
    interval: 1s
    input_series:
      - { series: 'up{job="replicas",replica="api-1"}', values: 1x30 }
      - { series: 'up{job="replicas",replica="api-2"}', values: 1x9 0x20 }
      - { series: 'scalelab_request_seconds_count{outcome="ok"}', values: 0+80x30 }
      - { series: 'scalelab_request_seconds_count{outcome="rejected"}', values: 0x9 0+20x20 }
      - { series: 'scalelab_breaker_state{dependency="toys"}', values: 0x9 2 1 2 1 2x16 }
      - { series: 'scalelab_request_seconds_bucket{outcome="ok",le="0.25"}', values: 0+80x9 720x20 }
      - { series: 'scalelab_request_seconds_bucket{outcome="ok",le="2.5"}', values: 0+80x30 }
      - { series: 'scalelab_request_seconds_bucket{outcome="ok",le="+Inf"}', values: 0+80x30 }
      - { series: scalelab_oldest_unsettled_seconds, values: 15+1x30 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 9s, exp_samples: [] }
    alert_rule_test:
      - alertname: ReplicaDown
        eval_time: 25s
        exp_alerts: [{ exp_labels: { job: replicas, replica: api-2 }, exp_annotations: { summary: api-2 does not answer } }]
      - alertname: SheddingLoad
        eval_time: 25s
        exp_alerts: [{ exp_annotations: { summary: Over 5% of requests are refused } }]
      - alertname: BreakerOpen
        eval_time: 14s
        exp_alerts: [{ exp_labels: { dependency: toys }, exp_annotations: { summary: The circuit to toys is not closed } }]
      - alertname: SlowAnswers
        eval_time: 25s
        exp_alerts: [{ exp_annotations: { summary: The p95 of answers is over 500 ms } }]
      - alertname: OldUnsettledFulfillments
        eval_time: 25s
        exp_alerts: [{ exp_annotations: { summary: A fulfillment has had no final state for over 30 s } }]
