# The waits are seconds, not minutes, because a lab's faults last seconds.
groups:
  - name: scalelab
    rules:
      - alert: ReplicaDown
        expr: up{job="replicas"} == 0
        for: 3s
        annotations:
          summary: "{{ $labels.replica }} does not answer"
      - alert: SheddingLoad
        expr: >
          sum(rate(scalelab_request_seconds_count{outcome="rejected"}[10s]))
          / sum(rate(scalelab_request_seconds_count[10s])) > 0.05
        for: 3s
        annotations:
          summary: Over 5% of requests are refused
      - alert: BreakerOpen
        expr: max by (dependency) (scalelab_breaker_state) > 0
        for: 3s
        annotations:
          summary: "The circuit to {{ $labels.dependency }} is not closed"
      - alert: SlowAnswers
        expr: >
          histogram_quantile(0.95, sum by (le) (rate(scalelab_request_seconds_bucket{outcome=~"ok|degraded"}[10s]))) > 0.5
        for: 3s
        annotations:
          summary: The p95 of answers is over 500 ms
      - alert: OldUnsettledFulfillments
        expr: max(scalelab_oldest_unsettled_seconds) > 30
        for: 3s
        annotations:
          summary: A fulfillment has had no final state for over 30 s
