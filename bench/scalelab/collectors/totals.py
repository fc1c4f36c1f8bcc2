"""Running totals that the servers keep themselves, sampled during a load."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from scalelab.analysis.history import Counter
from scalelab.collectors.collector import Clock, Collected

if TYPE_CHECKING:
    from scalelab.stack.stack import Stack


@dataclass
class Series:
    read: Callable[[], float]
    moments_s: list[float] = field(default_factory=list)
    totals: list[float] = field(default_factory=list)
    last_value: float = 0
    # A total means nothing without its first reading and its last.
    missed_first: bool = False
    missed_last: bool = True

    def sample(self, now_s: Clock) -> None:
        try:
            value = self.read()
        except OSError:
            # A server that a fault has just restarted does not answer yet.
            self.missed_first, self.missed_last = self.missed_first or not self.totals, True
            return
        # A restarted server counts from zero again.
        increase = value - self.last_value if value >= self.last_value else value
        self.totals.append(increase + (self.totals[-1] if self.totals else 0))
        self.moments_s.append(now_s())
        self.last_value, self.missed_last = value, False


class Totals:
    def __init__(self, stack: Stack, readers: Mapping[str, Mapping[str, Callable[[], float]]]) -> None:
        """`readers` is by family of counters, then by the process that is asked."""
        self._stack = stack
        self._series = {(family, name): Series(read) for family, own in readers.items() for name, read in own.items()}

    def start(self) -> None:
        """Its first sample is its start."""

    def sample(self, now_s: Clock, *, edge: bool) -> None:
        for (_, name), series in self._series.items():
            if self._stack.processes[name].answering:
                series.sample(now_s)

    def finish(self, now_s: Clock) -> Collected:
        unread = (key for key, series in self._series.items() if series.missed_first or series.missed_last)
        missing = {family: f"{name} did not give its count" for family, name in unread}
        counters = {
            f"{family}:{name}": Counter(series.moments_s, series.totals)
            for (family, name), series in self._series.items()
            if family not in missing
        }
        return Collected(counters, missing=missing)
