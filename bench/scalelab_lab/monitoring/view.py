"""The shop at a glance, from its own metrics."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from scalelab.live.view import Snapshot, listed
from scalelab.monitoring.dashboard import Panel
from scalelab.monitoring.monitor import by_label
from scalelab_lab.monitoring import dashboard, queries

RULES = Path(__file__).with_name("rules.yml")
ROWS: Mapping[str, Sequence[Panel]] = dashboard.ROWS
BREAKER_STATES = ("closed", "half-open", "open")
OUTCOMES = ("ok", "degraded", "rejected", "failed")


def snapshot(prometheus_port: int) -> Snapshot:
    by = partial(by_label, prometheus_port)
    rates = dict.fromkeys(OUTCOMES, 0.0) | by("outcome", queries.BY_OUTCOME)
    rates["failed"] += sum(by("", queries.UNREACHED).values())
    shares, replicas = by("replica", queries.REPLICA_SHARES), by("replica", queries.REPLICAS_UP)
    breakers = [f"{name} {BREAKER_STATES[int(at)]}" for name, at in by("dependency", queries.BREAKERS).items() if at]
    return Snapshot(
        rates,
        ("p95", by("", queries.P95).get("")),
        {
            "in flight": f"{sum(by('', queries.IN_FLIGHT).values()):.0f}",
            "cache hits": listed([f"{tier} {hits:.0%}" for tier, hits in by("tier", queries.CACHE_HITS).items()]),
            "breakers": listed(breakers, "closed"),
            "replicas": listed(
                [f"{name} {f'{shares.get(name, 0):.0%}' if up else 'down'}" for name, up in replicas.items()],
                "waiting for Prometheus",
            ),
            "alerts": listed(list(by("alertname", 'ALERTS{alertstate="firing"}')), "none"),
        },
    )
