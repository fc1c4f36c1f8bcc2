"""Every metric that can be claimed or compared, with its unit, better direction, tolerance and kind."""

import re
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

OUTCOMES = ("ok", "degraded", "rejected", "failed", "timed_out", "unsent")
# The groups of outcomes that have a latency. `answered` is `ok` and `degraded` together.
TIMED = ("ok", "degraded", "answered", "rejected", "failed")
PERCENTILES = {"p50": 0.5, "p95": 0.95, "p99": 0.99, "max": 1.0}

OUTCOME_SHARES = tuple(f"{name}_share" for name in (*OUTCOMES, "answered"))

Kind = Literal["count", "timing", "cpu"]
Source = Literal["client", "process", "postgres", "redis", "catalog", "partner", "shop"]


@dataclass(frozen=True)
class Metric:
    name: str
    unit: str
    better: Literal["higher", "lower", "neither"]
    # A `timing` is delay-bound or CPU-bound, as its experiment says.
    kind: Kind
    meaning: str
    source: Source = "client"
    tolerance: float = 0.1
    # The tolerance is never less than this, in the metric's own unit.
    floor: float = 0
    # The result format in which it last changed its meaning. Values from before that are not comparable.
    redefined_in: int = 1
    # It counts something that must never happen, so one case stands even in a trial that is otherwise invalid.
    invariant: bool = False
    # For a latency: which one, from 0 to 1.
    quantile: float | None = None

    @property
    def is_outcome_share(self) -> bool:
        return self.name in OUTCOME_SHARES


def _share(name: str, better: Literal["higher", "lower", "neither"], meaning: str, source: Source = "client") -> Metric:
    return Metric(name, "share", better, "count", meaning, source, 0.05, 0.02)


def _violations(name: str, meaning: str, source: Source) -> Metric:
    return Metric(name, "count", "lower", "count", meaning, source, 0.25, 0.5, invariant=True)


def _cpu_time(name: str, meaning: str) -> Metric:
    return Metric(name, "us", "lower", "cpu", meaning, "process", 0.05, redefined_in=2)


def _per_request(name: str, meaning: str, source: Source) -> Metric:
    return Metric(name, "per request", "lower", "count", meaning, source, 0.05, 0.02)


_ALL = [
    Metric("goodput_rps", "/s", "higher", "timing", "`ok` replies a second, by when they arrived", floor=1),
    Metric("requests", "count", "neither", "timing", "Requests that were due"),
    *(
        _share(f"{name}_share", "higher" if name in ("ok", "answered") else "lower", f"Requests that ended `{name}`")
        for name in (*OUTCOMES, "answered")
    ),
    # Half of this floor is the millisecond that wrk's timer may be off by.
    *(
        Metric(
            f"{name}_{at}_ms", "ms", "lower", "timing", f"Latency of `{name}` requests", "client", 0.25, 2, quantile=q
        )
        for name in TIMED
        for at, q in PERCENTILES.items()
    ),
    Metric("recovery_s", "s", "lower", "timing", "Time until the last request that was not `ok`", "client", 0.25, 1),
    _cpu_time("cpu_us_per_request", "CPU time of the system: the replicas and all they start, Postgres and Redis"),
    _cpu_time("service_cpu_us_per_request", "The same without Postgres and Redis"),
    _cpu_time("stack_cpu_us_per_request", "The same for every server, HAProxy too"),
    Metric(
        "memory_mb", "MB", "lower", "cpu", "Peak memory of the system, with shared pages once", "process", 0.1, 5, 2
    ),
    Metric("call_us", "us", "lower", "cpu", "Time of one call in a microbenchmark", "process", 0.05),
    _share("replica_share", "neither", "Replies that came from one replica, named by `replica`"),
    _share("replica_share_spread", "lower", "The busiest replica's share less the idlest one's"),
    _share("moved_keys_share", "lower", "Keys whose last reply came from another replica than their first"),
    _share("lost_sessions_share", "lower", "Sessions that were told 401, 403 or 404, or were redirected"),
    _per_request("db_queries_per_request", "Statements that Postgres ran", "postgres"),
    Metric("db_queries_per_burst", "count", "lower", "count", "Statements between two pauses", "postgres", 0.1, 0.5),
    Metric("db_queries_peak_per_s", "/s", "lower", "count", "Statements in the busiest second", "postgres", 0.25, 2),
    _per_request("shard_reads_per_request", "Read commands that Redis served", "redis"),
    _share("hottest_shard_share", "lower", "The busiest shard's share of those reads", "redis"),
    _per_request("hottest_shard_reads_per_request", "Reads that the busiest shard served", "redis"),
    _per_request("catalog_calls_per_request", "Calls that the catalog services received", "catalog"),
    _per_request("faulted_calls_per_request", "Those received by the services that a fault was aimed at", "catalog"),
    _violations("catalog_calls_left", "Calls still open there after the last reply", "catalog"),
    Metric("partner_calls_per_s", "/s", "neither", "count", "Shipment calls that the partner received", "partner"),
    Metric("partner_calls_peak_per_s", "/s", "neither", "count", "Those in the busiest second", "partner"),
    _violations("uncounted_replies", "Gap between the shop's own request count and the replies seen", "shop"),
    _violations("repeated_writes", "Price changes that Postgres applied more than once", "shop"),
    _violations("refused_writes_applied", "Price changes that were answered 503, and applied", "shop"),
    _violations("stale_reads", "Reads that gave a price older than a write that had returned", "shop"),
    Metric("staleness_ms", "ms", "lower", "timing", "How old the stalest of those was", "shop", 0.25, 200),
    _violations("duplicate_shipments", "Shipments beyond the first for an order", "partner"),
    _violations("false_failures", "Orders called `FAILED` that were shipped", "partner"),
    _violations("false_successes", "Orders called `COMPLETED` that were not", "partner"),
    _violations("unsettled_requests", "Fulfillments with no final state, up to 10 s after the load", "partner"),
    _violations("lost_requests", "Acknowledged fulfillments that are gone, or whose final state changed", "partner"),
    Metric("settle_s", "s", "lower", "timing", "From the last fault to the last final state", "partner", 0.25, 2),
]
METRICS = {
    metric.name: replace(metric, redefined_in=2) if metric.source == "redis" or "sessions" in metric.name else metric
    for metric in _ALL
}
# Measured unasked for a user's own service.
USAGE = ("cpu_us_per_request", "memory_mb")
STANDARD = ("goodput_rps", "ok_p50_ms", "ok_p95_ms", "ok_p99_ms", *(f"{outcome}_share" for outcome in OUTCOMES))


class Figure(NamedTuple):
    """A metric, narrowed to a phase, a named request or a replica. Results know it by its `key`."""

    metric: str
    phase: str | None = None
    request: str | None = None
    replica: int | None = None

    @property
    def key(self) -> str:
        parts = zip(("", "@", "/", "#"), self, strict=True)
        return "".join(f"{mark}{value}" for mark, value in parts if value is not None)


def figure_of(key: str) -> Figure:
    parts = re.fullmatch(r"([^@/#]*)(?:@([^/#]*))?(?:/([^#]*))?(?:#([0-9]+))?", key)
    if parts is None:
        raise KeyError(key)
    return Figure(parts[1], parts[2], parts[3], int(parts[4]) if parts[4] else None)


def metric_of(key: str) -> Metric:
    return METRICS[figure_of(key).metric]
