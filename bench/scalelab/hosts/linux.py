"""What only Linux offers: pinning to cores, and CPU time to the nanosecond."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

PRESENT = sys.platform == "linux"
LOSSES = "nothing is pinned to cores and CPU time is coarse, so CPU-bound figures are noisier"
Cores = frozenset[int]


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if PRESENT else list(range(os.cpu_count() or 1))


@dataclass(frozen=True)
class Placement:
    """An empty set is no pinning."""

    service: Cores = frozenset()
    others: Cores = frozenset()

    @classmethod
    def pinned(cls, service_cores: int) -> "Placement":
        cores = usable_cores()
        if not PRESENT or service_cores >= len(cores):
            return cls()
        return cls(frozenset(cores[-service_cores:]), frozenset(cores[:-service_cores]))


@contextmanager
def on_cores(cores: Cores) -> Iterator[None]:
    """Pin this thread for a while. What it starts meanwhile stays pinned."""
    if not cores:
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def pin(processes: Iterable[psutil.Process], cores: Cores) -> None:
    """Pin processes that are already running, with all their threads."""
    for process in processes if cores else ():
        with suppress(psutil.NoSuchProcess):
            for thread in process.threads():
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(thread.id, cores)


def cpu_s(process: psutil.Process) -> float:
    """The CPU time of all its threads, ended ones too. Raises OSError or psutil.Error once it is gone."""
    if not PRESENT:
        return sum(process.cpu_times()[:2])
    # What clock_getcpuclockid(3) returns: the scheduler's own count, not the 10 ms ticks of /proc.
    return time.clock_gettime((~process.pid << 3) | 2)


def setting(path: str) -> str | None:
    """The content of a file under /sys or /proc."""
    try:
        return Path(path).read_text().strip()
    except OSError:
        return None
