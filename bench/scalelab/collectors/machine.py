"""The machine during a trial: how fast it ran, and whether it stood still."""

import json
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from statistics import fmean
from typing import Self

from scalelab.hosts import linux
from scalelab.hosts.host import Host

WAKE_EVERY_S = 0.05
# Stored results are compared by this work's time, so it must never change.
_DOCUMENT = [{"id": number, "name": f"item {number}", "price": number / 7} for number in range(25)]


def probe_us() -> float:
    """The CPU time of a fixed piece of work. It leaves out any wait for a core, which a service could cause."""
    began_s = time.thread_time()
    sum(len(str(value)) for row in json.loads(json.dumps(_DOCUMENT)) for value in row.values())
    return (time.thread_time() - began_s) * 1e6


class MachineWatch:
    """A thread that does nothing else, so any long sleep of it is a pause of the harness or of the machine."""

    def __init__(self, cores: linux.Cores, probe: Callable[[], float] = probe_us) -> None:
        self._cores, self._probe, self._done = cores, probe, threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._probes_us: list[float] = []
        self.longest_pause_s = 0.0

    def start(self) -> None:
        self._thread.start()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    @property
    def probe_us(self) -> float:
        """Without the slowest tenth, in which an interrupt may have fallen."""
        return fmean(sorted(self._probes_us)[: 1 + len(self._probes_us) * 9 // 10])

    def _watch(self) -> None:
        with linux.on_cores(self._cores):
            done, woke_at = False, time.monotonic()
            while not done:
                self._probes_us.append(self._probe())
                done = self._done.wait(WAKE_EVERY_S)
                slept_at, woke_at = woke_at, time.monotonic()
                self.longest_pause_s = max(self.longest_pause_s, woke_at - slept_at - WAKE_EVERY_S)


@contextmanager
def watching(cores: Mapping[Host, linux.Cores]) -> Iterator[dict[Host, MachineWatch]]:
    """Each watch stays on its host."""
    watches = {host: host.make(MachineWatch, own) for host, own in cores.items()}
    with ExitStack() as cleanup:
        for host, watch in watches.items():
            host.call(MachineWatch.start, watch)
            cleanup.callback(host.tidy, MachineWatch.__exit__, watch)
        yield watches
