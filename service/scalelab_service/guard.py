"""What stands before each call to a dependency: a concurrency limit, then a circuit breaker."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from scalelab_service.metrics import Metrics
from scalelab_service.patterns.adaptive_limit import AdaptiveLimit
from scalelab_service.patterns.circuit_breaker import BreakerPolicy, CircuitBreaker, CircuitOpen
from scalelab_service.patterns.concurrency_limit import ConcurrencyLimit, Overloaded
from scalelab_service.problems import Unavailable
from scalelab_service.settings import Limit


class Refused(Unavailable):
    """The guard did not let the call out, so it certainly had no effect."""


class Guard:
    def __init__(self, name: str, limit: Limit, policy: BreakerPolicy | None, metrics: Metrics) -> None:
        self._name = name
        self._slots = ConcurrencyLimit(limit if isinstance(limit, int) else math.inf)
        self._adaptive = AdaptiveLimit(time.monotonic) if limit == "adaptive" else None
        self._breaker = breaker = policy and CircuitBreaker(policy, time.monotonic)
        self._counts = {result: metrics.calls.labels(name, result) for result in ("ok", "failed", "shed", "open")}
        metrics.watch(metrics.in_flight.labels(name), lambda: self._slots.in_flight)
        if limit != "off":
            metrics.watch(metrics.limit.labels(name), lambda: self._limit)
        if breaker:
            metrics.watch(metrics.breaker.labels(name), lambda: breaker.state)

    @property
    def _limit(self) -> float:
        return self._adaptive.limit if self._adaptive else self._slots.limit

    @contextmanager
    def call(self) -> Iterator[None]:
        self._slots.limit = self._limit
        try:
            with self._slots, self._breaker.call() if self._breaker else nullcontext():
                started_at, in_flight = time.monotonic(), self._slots.in_flight
                try:
                    yield
                except Exception as error:
                    self._counts["failed"].inc()
                    # A timeout shows a queue. A quick failure would pass for an unloaded dependency.
                    if self._adaptive and isinstance(error, TimeoutError):
                        self._adaptive.observe(started_at, in_flight)
                    raise
        except Overloaded:
            self._counts["shed"].inc()
            raise Refused(f"Too many calls to {self._name} are under way.") from None
        except CircuitOpen:
            self._counts["open"].inc()
            raise Refused(f"Calls to {self._name} are failing, so its circuit is open.") from None
        self._counts["ok"].inc()
        if self._adaptive:
            self._adaptive.observe(started_at, in_flight)
