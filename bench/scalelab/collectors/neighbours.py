"""How much of the machine other programs, or other virtual machines, took during a load."""

import time

import psutil

from scalelab.analysis.evidence import Evidence
from scalelab.hosts import linux


def _idle_s() -> float:
    times = psutil.cpu_times(percpu=True)
    return sum(times[core].idle + getattr(times[core], "iowait", 0) for core in linux.usable_cores())


class Neighbours:
    """It counts from when it is made."""

    def __init__(self) -> None:
        self._began_at, self._idle_s, self._own_s = time.monotonic(), _idle_s(), time.process_time()

    def cores_taken(self, evidence: Evidence) -> float:
        seconds = time.monotonic() - self._began_at
        counters = [one for name, one in evidence.counters.items() if name.startswith(("cpu_s:", "harness_cpu_s:wrk"))]
        own_s = time.process_time() - self._own_s + sum(one.total[-1] - one.total[0] for one in counters)
        return len(linux.usable_cores()) - (_idle_s() - self._idle_s + own_s) / seconds
