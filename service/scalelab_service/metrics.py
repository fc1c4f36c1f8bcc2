"""Prometheus metrics. With several workers they go through files, so that any worker reports the sum."""

import asyncio
import os
from collections.abc import Callable

from falcon.asgi import Request, Response
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics, exposition
from prometheus_client.multiprocess import MultiProcessCollector

BUCKETS_S = (*(step * 10.0**power for power in range(-4, 1) for step in (1, 2.5, 5)), 10, 30)
GAUGE_EVERY_S = 0.25


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._exposed = own = CollectorRegistry()
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            self._exposed = CollectorRegistry()
            MultiProcessCollector(self._exposed)  # type: ignore[no-untyped-call]
        self._watched: list[tuple[Gauge, Callable[[], float]]] = []

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"scalelab_{name}", meaning, labels, registry=own)

        def gauge(name: str, meaning: str, *labels: str, add: bool = True) -> Gauge:
            mode = "livesum" if add else "livemax"
            return Gauge(f"scalelab_{name}", meaning, labels, registry=own, multiprocess_mode=mode)  # type: ignore[arg-type]

        self.requests = Histogram(
            "scalelab_request_seconds",
            "Time to answer a request",
            ("route", "status", "outcome"),
            buckets=[round(bound, 6) for bound in BUCKETS_S],
            registry=own,
        )
        self.cache_reads = counter("cache_reads", "Cache look-ups", "tier", "result")
        self.cache_events = counter("cache_events", "Loads, refreshes and fences", "event")
        self.shard_reads = counter("shard_reads", "Keys read from a Redis shard", "shard")
        self.calls = counter("dependency_calls", "Calls wanted of a dependency, by result", "dependency", "result")
        self.extra_calls = counter("extra_calls", "Retries and hedges", "dependency", "kind", "result")
        self.fulfillments = counter("fulfillments", "Turns at a fulfillment, by the state after", "by", "status")
        self.requests_in_flight = gauge("requests_in_flight", "Requests being answered")
        self.in_flight = gauge("dependency_in_flight", "Calls under way to a dependency", "dependency")
        self.limit = gauge("dependency_limit", "Calls allowed under way to a dependency", "dependency")
        self.breaker = gauge("breaker_state", "0 closed, 1 half-open, 2 open", "dependency", add=False)
        self.tasks = gauge("tasks", "Tasks on the event loop")
        self.unsettled = gauge("unsettled_fulfillments", "Fulfillments with no final state", add=False)
        self.unsettled_age = gauge("oldest_unsettled_seconds", "Age of the oldest of those", add=False)
        self.watch(gauge("workers", "Workers that have finished starting"), lambda: 1)
        self.watch(self.tasks, lambda: len(asyncio.all_tasks()))

    def watch(self, gauge: Gauge, read: Callable[[], float]) -> None:
        """Keep a gauge up to date at no cost to requests. `set_function` does not work across workers."""
        self._watched.append((gauge, read))

    async def update_gauges(self) -> None:
        while True:
            for gauge, read in self._watched:
                gauge.set(read())
            await asyncio.sleep(GAUGE_EVERY_S)

    async def on_get(self, req: Request, resp: Response) -> None:
        resp.content_type = exposition.CONTENT_TYPE_PLAIN_0_0_4
        resp.data = exposition.generate_latest(self._exposed)
