"""PromQL that suits any service, from what HAProxy and the harness count."""

WINDOW = "5s"


def rate(series: str, by: str = "") -> str:
    return f"sum{f' by ({by})' if by else ''} (rate({series}[{WINDOW}]))"


def share(part: str, whole: str) -> str:
    return f"{part} / scalar({whole})"


_REPLICA_REPLIES = 'haproxy_server_http_responses_total{proxy="replicas"}'
BY_STATUS = rate('haproxy_backend_http_responses_total{proxy="replicas"}', "code")
# Of the last 1,024 requests. HAProxy keeps no percentiles.
MEAN_LATENCY = 'haproxy_backend_response_time_average_seconds{proxy="replicas"}'
IN_FLIGHT = 'haproxy_backend_current_sessions{proxy="replicas"}'
REPLICA_SHARES = share(rate(_REPLICA_REPLIES, "server"), rate(_REPLICA_REPLIES))
CPU = rate("scalelab_process_cpu_seconds_total", "process")
MEMORY = "scalelab_process_memory_bytes"
CALLS = rate("scalelab_process_calls_total", "process")
