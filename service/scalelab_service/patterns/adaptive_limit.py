"""An adaptive concurrency limit: find from latency how many calls a dependency can serve at once.

While calls take no longer than they do unloaded, nothing queues, so the limit may grow. When they take longer, the
excess is queue, and the limit shrinks in proportion. It settles where latency is `TOLERANCE` times the unloaded one.

The unloaded latency has to be measured afresh. An all-time minimum starves a dependency that has become slower for
good, and a moving average creeps up with the very queue that it should reveal. So now and then the limit drops to a
third for one round of calls. That is below what the dependency serves at once, so those calls meet no queue of ours.
"""

import math
from collections.abc import Callable
from statistics import fmean

TOLERANCE = 1.5
NOISE = 1.2
NEAR_LIMIT = 0.8
# The published minimum of 20 is twice a 10-connection pool, and would never shed in time.
MINIMUM, MAXIMUM, INITIAL = 2, 1000, 10
ROUND_CALLS = 5
# A probe halves the throughput for about three calls' time, so this spacing costs about 3%.
PROBE_EVERY_LATENCIES = 50


class AdaptiveLimit:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._estimate: float = INITIAL
        self._unloaded_s = math.inf
        self._probe_at = 0.0
        self._probing = False
        self._begin_round()

    @property
    def limit(self) -> int:
        return max(MINIMUM, round(self._estimate / 3 if self._probing else self._estimate))

    def observe(self, started_at: float, in_flight: int) -> None:
        """Tell of a call that has ended, with the number in flight when it began, itself included."""
        # A call that was admitted under an earlier limit, or with room to spare, has not tested this limit.
        if started_at < self._round_began_at or (in_flight < NEAR_LIMIT * self.limit and not self._probing):
            return
        self._latencies_s.append(self._clock() - started_at)
        if len(self._latencies_s) >= max(ROUND_CALLS, self.limit // 2):
            self._end_round(max(fmean(self._latencies_s), 1e-6))

    def _end_round(self, latency_s: float) -> None:
        if self._probing:
            self._end_probe(latency_s)
        else:
            self._unloaded_s = min(self._unloaded_s, latency_s)
            self._estimate = min(MAXIMUM, max(MINIMUM, self._estimate * TOLERANCE * self._unloaded_s / latency_s))
            self._probing = self._clock() >= self._probe_at or self._estimate == MINIMUM
        self._begin_round()

    def _end_probe(self, latency_s: float) -> None:
        # Slower than it used to be: that may still be our own queue, so go lower before believing it.
        if latency_s > NOISE * self._unloaded_s and self.limit > MINIMUM:
            self._estimate = self.limit
        else:
            self._unloaded_s, self._probing = latency_s, False
            self._probe_at = self._clock() + PROBE_EVERY_LATENCIES * latency_s

    def _begin_round(self) -> None:
        self._round_began_at = self._clock()
        self._latencies_s: list[float] = []
