"""An adaptive concurrency limit: find from latency how many calls a dependency can serve at once.

While calls take no longer than they do unloaded, nothing queues, so the limit may grow. When they take longer, the
excess is queue, and the limit shrinks in proportion. It settles where latency is `TOLERANCE` times the unloaded one.

The unloaded latency has to be measured afresh. An all-time minimum starves a dependency that has become slower for
good, and a moving average creeps up with the very queue that it should reveal. So now and then the limit drops to a
third for one round of calls. That is below what the dependency serves at once, so those calls meet no queue of ours.
"""

from collections.abc import Callable
from statistics import median

TOLERANCE = 1.5
# The published minimum of 20 is twice a 10-connection pool, and would never shed in time.
MINIMUM, MAXIMUM, INITIAL = 2, 1000, 10
ROUND_CALLS = 5
# A probe halves the throughput for about three calls' time, so this spacing costs about 3%.
PROBE_EVERY_LATENCIES = 50


class AdaptiveLimit:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._estimate: float = INITIAL
        self._unloaded_s: float | None = None
        self._probe_at = 0.0
        self._probing = False
        self._peak = 0
        self._begin_round()

    @property
    def limit(self) -> int:
        return max(MINIMUM, round(self._estimate / 3 if self._probing else self._estimate))

    def observe(self, started_at: float, in_flight: int) -> None:
        """Tell of a call that has ended, with the number in flight when it began, itself included."""
        # A call admitted under an earlier limit says nothing about this one.
        if started_at < self._round_began_at:
            return
        self._latencies_s.append(self._clock() - started_at)
        self._peak = max(self._peak, in_flight)
        if len(self._latencies_s) >= max(ROUND_CALLS, self.limit // 2):
            self._end_round(max(median(self._latencies_s), 1e-6))

    def _end_round(self, latency_s: float) -> None:
        # A limit that was not reached has not been tested, and neither grows nor needs a probe.
        tested = self._peak >= self._estimate / 2
        if self._probing or self._unloaded_s is None:
            self._probe_at = self._clock() + (PROBE_EVERY_LATENCIES * latency_s if self._probing else 0)
            self._unloaded_s, self._probing = latency_s, False
        else:
            self._unloaded_s = min(self._unloaded_s, latency_s)
            gradient = max(0.5, TOLERANCE * self._unloaded_s / latency_s)
            if tested:
                self._estimate = min(MAXIMUM, max(MINIMUM, self._estimate * gradient))
            self._probing = tested and self._clock() >= self._probe_at
        self._begin_round()

    def _begin_round(self) -> None:
        self._round_began_at = self._clock()
        self._latencies_s: list[float] = []
        self._peak = 0
