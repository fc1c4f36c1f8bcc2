"""What one side of a gate met during its sustained turn: how fast the cores ran, and what other programs took."""

import time
from contextlib import ExitStack
from typing import Self

from scalelab.analysis.equal_speed import Conditions
from scalelab.analysis.evidence import Evidence
from scalelab.collectors.machine import MachineWatch, probe_us
from scalelab.hosts import linux

# Counters of CPU time, for the service's cores and for the others.
COUNTERS = (
    ("cpu_s:replica", "cpu_s:worker"),
    ("cpu_s:store", "cpu_s:external", "cpu_s:proxy", "cpu_s:balancer", "harness_cpu_s:wrk"),
)


def _warm_probe_us() -> float:
    """The first run refills the caches that the service has emptied."""
    probe_us()
    return probe_us()


class ConditionsWatch(ExitStack):
    def __init__(self, placement: linux.Placement) -> None:
        super().__init__()
        self._groups = (placement.service, placement.others)

    def __enter__(self) -> Self:
        self._began_at, self._idle_s, self._own_s = time.monotonic(), linux.idle_s(), time.process_time()
        self._watches = [self.enter_context(MachineWatch(cores, _warm_probe_us)) for cores in self._groups]
        return self

    def conditions(self, evidence: Evidence) -> Conditions:
        """Once its block has ended."""
        seconds, window = time.monotonic() - self._began_at, (0, evidence.load.measured_s)
        counters = [[one for name, one in evidence.counters.items() if name.startswith(own)] for own in COUNTERS]
        used_s = sum(one.total[-1] - one.total[0] for group in counters for one in group)
        known_s = linux.idle_s() - self._idle_s + time.process_time() - self._own_s + used_s
        busy_shares = [
            sum(one.within(window) for one in group) / window[1] / max(1, len(cores))
            for group, cores in zip(counters, self._groups, strict=True)
        ]
        probes_us = [watch.probe_us for watch in self._watches]
        return Conditions(len(linux.usable_cores()) - known_s / seconds, busy_shares, probes_us)
