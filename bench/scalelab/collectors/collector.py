"""What every collector does. One serves one load."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from scalelab.analysis.history import Counter

# Seconds since the end of warm-up.
Clock = Callable[[], float]


@dataclass(frozen=True)
class Collected:
    # By `family:member`.
    counters: dict[str, Counter] = field(default_factory=dict)
    # What was read once the load had ended, as JSON can hold it.
    final_state: dict[str, Any] = field(default_factory=dict)
    # Why a family of counters, or a part of the final state, could not be read.
    missing: dict[str, str] = field(default_factory=dict)

    def __or__(self, other: Collected) -> Collected:
        return Collected(
            self.counters | other.counters, self.final_state | other.final_state, self.missing | other.missing
        )


class Collector(Protocol):
    def start(self) -> None: ...

    def sample(self, now_s: Clock, *, edge: bool) -> None:
        """Every 100 ms. `edge` is true at the start and the end of the load and of its measured part."""

    def finish(self, now_s: Clock) -> Collected: ...
