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

OK, DEGRADED, REJECTED, FAILED, TIMED_OUT, UNSENT, SKIPPED = range(len(OUTCOMES))
# Why a reply with the right status failed. A cause from 1 up is the place of a value that could not be saved.
NO_TEXT, NO_SESSION_STATE = 254, 255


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
    cause: Integers | None = None
    # Where there are flows: when a request's flow was due.
    flow_due_s: Floats | None = None
    # Of the reply's body, in bytes as it was sent.
    size: Integers | None = None
    # Where an element is a whole flow: the time between its replies and its next steps.
    paused_s: Floats | None = None

    @property
    def arrivals(self) -> int:
        """Of a history of one flow: how often it was begun. One that was reset may never have reached the service."""
        was_reset = (self.outcome == FAILED) & (self.status == 0)
        return max(1, int(((self.kind == self.kind.min()) & ~was_reset).sum()))

    def measured(self, duration_s: float) -> Mask:
        """A flow that was due in the measured time counts with all its steps."""
        return inside(self.due_s if self.flow_due_s is None else self.flow_due_s, (0, duration_s))

    def latency_ms(self, chosen: Mask) -> Floats:
        """From when the request was due. wrk's timer may fire up to 1 ms early, and then from when it was sent."""
        latency_s = self.done_s[chosen] - np.minimum(self.due_s[chosen], self.sent_s[chosen])
        return (latency_s if self.paused_s is None else latency_s - self.paused_s[chosen]) * 1000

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
