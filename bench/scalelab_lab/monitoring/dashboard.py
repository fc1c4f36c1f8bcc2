"""The shop's rows of the Grafana dashboard. `make generated` writes the whole to dashboard.json."""

from scalelab.monitoring.dashboard import Panel
from scalelab.monitoring.queries import rate, share
from scalelab_lab.monitoring import queries
from scalelab_lab.monitoring.queries import REQUESTS, latency


def _calls(only: str, by: str = "result") -> str:
    return rate(f"scalelab_dependency_calls_total{{{only}}}", by)


def _gauge(name: str, only: str, by: str) -> str:
    return f"sum by ({by}) (scalelab_{name}{{{only}}})"


POSTGRES, SECTIONS = 'dependency="postgres"', 'dependency=~"hot_deals|fashion|toys"'
SHARD_READS = "scalelab_shard_reads_total"
ROWS = {
    "Traffic": [
        Panel("Requests by outcome", "reqps", {"{{outcome}}": queries.BY_OUTCOME, "unreached": queries.UNREACHED}),
        Panel("Latency of answers", "s", {"p50": latency(0.5), "p95": queries.P95, "p99": latency(0.99)}),
        Panel(
            "Errors",
            "percentunit",
            {
                "5xx": share(
                    rate('haproxy_frontend_http_responses_total{proxy="public",code="5xx"}'),
                    rate('haproxy_frontend_http_responses_total{proxy="public"}'),
                )
            },
        ),
        Panel("Status codes", "reqps", {"{{status}}": rate(REQUESTS, "status")}),
    ],
    "Caching": [
        Panel("Hit share", "percentunit", {"{{tier}}": queries.CACHE_HITS}),
        Panel("Database calls", "ops", {"calls": _calls(f'{POSTGRES},result="ok"', "")}),
    ],
    "Herds, jitter and invalidation": [
        Panel("Look-ups in Redis", "ops", {"{{result}}": rate('scalelab_cache_reads_total{tier="redis"}', "result")}),
        Panel("Loads, refreshes and fences", "ops", {"{{event}}": rate("scalelab_cache_events_total", "event")}),
    ],
    "Sharding and hot keys": [Panel("Reads by shard", "ops", {"{{shard}}": rate(SHARD_READS, "shard")})],
    "Scaling and balancing": [
        Panel("Share by replica", "percentunit", {"{{replica}}": queries.REPLICA_SHARES}),
        Panel("In flight by replica", "short", {"{{replica}}": _gauge("requests_in_flight", "", "replica")}),
        Panel("Workers", "short", {"{{replica}}": _gauge("workers", "", "replica")}),
    ],
    "Failover": [
        Panel("Replicas up", "short", {"{{replica}}": queries.REPLICAS_UP}),
        Panel(
            "Sent to another replica",
            "ops",
            {"redispatched": rate('haproxy_backend_redispatch_warnings_total{proxy="replicas"}')},
        ),
    ],
    "Sessions": [Panel("Cart replies", "reqps", {"{{status}}": rate(f'{REQUESTS}{{route="cart"}}', "status")})],
    "Load shedding": [
        Panel(
            "Database calls in flight", "short", {"{{replica}}": _gauge("dependency_in_flight", POSTGRES, "replica")}
        ),
        Panel("Admitted and shed", "ops", {"{{result}}": _calls(POSTGRES)}),
    ],
    "Circuit breakers": [
        Panel("State: 0 closed, 1 half-open, 2 open", "short", {"{{dependency}}": queries.BREAKERS}),
        Panel("Calls refused while open", "ops", {"{{dependency}}": _calls('result="open"', "dependency")}),
    ],
    "Fan-out and fallback": [
        Panel("Storefront p95", "s", {"p95": latency(0.95, 'route="storefront"')}),
        Panel("Pages by outcome", "reqps", {"{{outcome}}": rate(f'{REQUESTS}{{route="storefront"}}', "outcome")}),
    ],
    "Retry budget": [
        Panel("Retries", "ops", {"{{result}}": rate('scalelab_extra_calls_total{kind="retry"}', "result")}),
        Panel("Catalog calls", "ops", {"{{result}}": _calls(SECTIONS)}),
    ],
    "Adaptive limit": [
        Panel("Limit", "short", {"{{dependency}}": _gauge("dependency_limit", "", "dependency")}),
        Panel("In flight", "short", {"{{dependency}}": _gauge("dependency_in_flight", SECTIONS, "dependency")}),
    ],
    "Hedging": [
        Panel("Hedges", "ops", {"{{result}}": rate('scalelab_extra_calls_total{kind="hedge"}', "result")}),
        Panel("Storefront p99", "s", {"p99": latency(0.99, 'route="storefront"')}),
    ],
    "Fulfillment and reconciliation": [
        Panel("Turns by result", "ops", {"{{by}} {{status}}": rate("scalelab_fulfillments_total", "by, status")}),
        Panel("Unsettled", "short", {"unsettled": "max(scalelab_unsettled_fulfillments)"}),
        Panel("Oldest unsettled", "s", {"age": "max(scalelab_oldest_unsettled_seconds)"}),
    ],
    "Rate limit": [Panel("Calls to the partner", "ops", {"{{result}}": _calls('dependency="partner"')})],
}
