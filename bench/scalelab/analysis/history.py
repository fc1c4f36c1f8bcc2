"""What happened in a trial: every request that was offered, and what the servers counted meanwhile."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scalelab.definition.metrics import OUTCOMES

Floats = NDArray[np.float64]
Integers = NDArray[np.integer]
Mask = NDArray[np.bool_]
Window = tuple[float, float]

OK, DEGRADED, REJECTED, FAILED, TIMED_OUT, UNSENT = range(len(OUTCOMES))


@dataclass(frozen=True)
class History:
    """One element a request. Times are seconds from the end of warm-up, and NaN where it never happened."""

    due_s: Floats
    sent_s: Floats
    done_s: Floats
    outcome: Integers
    status: Integers
    replica: Integers
    # From the plan: which request of the mix, its `{key}`, its `{n}` and its session.
    kind: Integers
    key: Integers
    number: Integers
    session: Integers
    bodies: Mapping[int, bytes] = field(default_factory=dict)

    def latency_ms(self, chosen: Mask) -> Floats:
        """From when the request was due. wrk's timer may fire up to 1 ms early, and then from when it was sent."""
        return (self.done_s[chosen] - np.minimum(self.due_s[chosen], self.sent_s[chosen])) * 1000

    def ended(self, group: str) -> Mask:
        ended: Mask = self.outcome <= DEGRADED if group == "answered" else self.outcome == OUTCOMES.index(group)
        return ended


class Counter(NamedTuple):
    """Samples of a running total."""

    at_s: Sequence[float]
    total: Sequence[float]

    def at(self, moments_s: Floats | float) -> Floats:
        return np.asarray(np.interp(moments_s, self.at_s, self.total))

    def within(self, window: Window) -> float:
        return float(self.at(window[1]) - self.at(window[0]))


def inside(moments_s: Floats, window: Window) -> Mask:
    return (moments_s >= window[0]) & (moments_s < window[1])
