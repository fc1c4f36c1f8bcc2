"""The PromQL on the shop's own metrics that its dashboard rows and its terminal view share."""

from scalelab.monitoring.queries import rate, share


def latency(quantile: float, only: str = "", by: str = "") -> str:
    buckets = f'scalelab_request_seconds_bucket{{outcome=~"ok|degraded"{f",{only}" if only else ""}}}'
    return f"histogram_quantile({quantile}, {rate(buckets, f'le, {by}' if by else 'le')})"


REQUESTS = "scalelab_request_seconds_count"
BY_OUTCOME = rate(REQUESTS, "outcome")
# Errors that HAProxy made itself, which no replica has counted.
UNREACHED = (
    "clamp_min("
    + rate('haproxy_frontend_http_responses_total{proxy="public",code="5xx"}')
    + " - "
    + rate('haproxy_server_http_responses_total{proxy="replicas",code="5xx"}')
    + ", 0)"
)
P95 = latency(0.95)
IN_FLIGHT = "sum(scalelab_requests_in_flight)"
CACHE_HITS = " / ".join(rate(f"scalelab_cache_reads_total{only}", "tier") for only in ('{result="hit"}', ""))
BREAKERS = "max by (dependency) (scalelab_breaker_state)"
REPLICA_SHARES = share(rate(REQUESTS, "replica"), rate(REQUESTS))
REPLICAS_UP = 'up{job="replicas"}'
