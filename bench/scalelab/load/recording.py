"""One run of wrk, from a plan to a history."""

import shutil
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import psutil

from scalelab.analysis.history import History
from scalelab.definition.workload import MAX_REQUESTS
from scalelab.errors import CannotMeasure
from scalelab.hosts import linux, reaper
from scalelab.hosts.workspace import Workspace
from scalelab.load import log
from scalelab.load.plan import Plan
from scalelab.load.wrk import launch_wrk, lead_s

# Past these, the figures would describe the generator and not the service.
MAX_LAG_P99_MS = 50
MAX_BUSY_SHARE = 0.95
DRAIN_MARGIN_S = 0.3
WRK_START_S, LOADING_A_SLOT_S = 0.05, 2e-6
# For HAProxy to log the requests that wrk has left open.
LOGGING_S = 0.25


def clock() -> float:
    """The clock that the recorder reads."""
    return time.clock_gettime(time.CLOCK_MONOTONIC)


@dataclass(frozen=True)
class Recorded:
    history: History
    send_lag_p99_ms: float
    # Why the generator cannot be trusted, if it cannot.
    fell_behind: str | None


class StartBarrier:
    """Gives recordings in different threads one starting time, once all of them are ready."""

    def __init__(self, parties: int) -> None:
        self._barrier = threading.Barrier(parties)
        self._wishes: list[float] = []

    def agree(self, earliest: float) -> float:
        self._wishes.append(earliest)
        # A party that never comes has failed, and reports that itself.
        with suppress(threading.BrokenBarrierError):
            self._barrier.wait(timeout=15)
        return max(self._wishes)


class Recording:
    def __init__(
        self,
        workspace: Workspace,
        plan: Plan,
        port: int,
        logs: Path,
        keep_bodies: bool = False,
        cores: linux.Cores = frozenset(),
        barrier: StartBarrier | None = None,
    ) -> None:
        self._workspace, self._plan, self._logs = workspace, plan, logs
        self._folder = workspace.new_folder()
        self._launch = launch_wrk(plan, port, self._folder, keep_bodies, cores)
        if barrier:
            start_at = barrier.agree(clock() + WRK_START_S + lead_s(plan) + len(plan.kind) * LOADING_A_SLOT_S)
            self._launch = replace(self._launch, command=[*self._launch.command, start_at])
        self._busy_share = 0.0

    def __enter__(self) -> Self:
        if self._plan.connections > (room := (self._workspace.open_files - 200) // 2):
            raise CannotMeasure(
                f"This load needs {self._plan.connections} connections, and the hard limit on open files allows "
                f"{room}. Raise it (ulimit -Hn), or set a shorter deadline_ms."
            )
        haproxy_log = self._logs / "haproxy.log"
        self._log_offset = haproxy_log.stat().st_size if haproxy_log.exists() else 0
        self._wrk = self._workspace.start(self._launch, self._logs)
        events, give_up_at = self._folder / "events", clock() + 30
        while not events.exists() or events.stat().st_size < log.EVENT.itemsize:
            if self._wrk.exit_code is not None or clock() > give_up_at:
                self.__exit__()
                raise self._wrk.failure("did not begin its plan")
            time.sleep(0.002)
        self._started_at = float(np.fromfile(events, log.EVENT, count=1)["at"][0])
        return self

    def __exit__(self, *_: object) -> None:
        self._workspace.end([self._wrk], tidy=True)
        shutil.rmtree(self._folder, ignore_errors=True)

    def now_s(self) -> float:
        """Seconds since the end of warm-up."""
        return clock() - self._started_at - self._plan.load.warmup_s

    def wait(self, until_s: float) -> None:
        """Until then or, past the load's end, until wrk has its last reply."""
        if self.now_s() < self._plan.load.measured_s:
            time.sleep(max(0, until_s - self.now_s()))
        while self.now_s() < until_s and self._wrk.exit_code is None:
            time.sleep(0.005)

    def is_over(self) -> bool:
        load, now_s = self._plan.load, self.now_s()
        if (self._folder / "events").stat().st_size > (2 * MAX_REQUESTS + 1) * log.EVENT.itemsize:
            raise CannotMeasure(f"the users made over {MAX_REQUESTS:,} requests. Shorten duration_s")
        if self._wrk.exit_code:
            self._wrk.check()
        if self._wrk.exit_code is None and now_s + load.warmup_s > 0.5 and now_s < load.measured_s:
            with suppress(OSError, psutil.Error):
                self._busy_share = linux.cpu_s(psutil.Process(self._wrk.pid)) / (now_s + load.warmup_s)
        last_s = load.measured_s + load.deadline_ms / 1000 + DRAIN_MARGIN_S
        return now_s >= load.measured_s and (self._wrk.exit_code is not None or now_s > last_s)

    def finish(self) -> Recorded:
        if self._wrk.exit_code is None:
            # wrk flushes the log as it exits.
            reaper.signal_group(self._wrk.pid, self._launch.stop_signal)
            self._wrk.wait_for_success(timeout_s=15)
            time.sleep(LOGGING_S)
        events = np.fromfile(self._folder / "events", log.EVENT)
        with (self._logs / "haproxy.log").open("rb") as haproxy_log:
            haproxy_log.seek(self._log_offset)
            waiting = log.waiting_slots(haproxy_log)
        history = log.build_history(self._plan, events, waiting, log.read_bodies(self._folder / "bodies"))
        lag_ms = log.own_lag_ms(self._plan, events)
        lag_p99_ms = float(np.quantile(lag_ms, 0.99)) if len(lag_ms) else 0
        fell_behind = None
        if lag_p99_ms > MAX_LAG_P99_MS:
            fell_behind = f"the generator fell behind, by {lag_p99_ms:.0f} ms at p99. Quieten the machine, or ask less"
        elif self._busy_share > MAX_BUSY_SHARE:
            fell_behind = "the generator used a whole core, so it set the pace. Ask less"
        return Recorded(history, round(lag_p99_ms, 2), fell_behind)
