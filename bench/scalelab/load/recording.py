"""One run of wrk, from a plan to a history."""

import shutil
import socket
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from scalelab.analysis.history import History
from scalelab.definition.workload import MAX_CONNECTIONS, MAX_REQUESTS
from scalelab.errors import CannotMeasure, HarnessFailed
from scalelab.hosts import linux
from scalelab.hosts.ports import Ports
from scalelab.hosts.process import Launch, Process, wait_ready
from scalelab.hosts.workspace import Workspace
from scalelab.load import limits, log
from scalelab.load.limits import Limit
from scalelab.load.plan import DEFAULT_MAX_CONNECTIONS, Plan
from scalelab.load.wrk import launch_wrk, lead_s
from scalelab.stack.revision import Revision

DRAIN_MARGIN_S = 0.3
WRK_START_S, LOADING_A_SLOT_S = 0.08, 1e-7
# For HAProxy to log the requests that wrk has left open.
LOGGING_S = 0.25
# recorder.lua exits with this when it cannot write its log.
WRITE_FAILED = 74


def clock() -> float:
    """The clock that the recorder reads."""
    return time.clock_gettime(time.CLOCK_MONOTONIC)


@dataclass
class Needs:
    """What a service has turned out to need of the generator. Each costs every request a little, so it starts off."""

    max_connections: int = DEFAULT_MAX_CONNECTIONS
    relay: bool = False


@dataclass(frozen=True)
class Recorded:
    history: History
    send_lag_p99_ms: float
    limit: Limit | None


class StartBarrier:
    """Gives recordings in different threads one starting time, once all of them are ready."""

    def __init__(self, parties: int) -> None:
        self._barrier = threading.Barrier(parties)
        self._earliest: list[float] = []

    def agree(self, earliest: float) -> float:
        self._earliest.append(earliest)
        # A party that never comes has failed, and reports that itself.
        with suppress(threading.BrokenBarrierError):
            self._barrier.wait(timeout=15)
        return max(self._earliest)


class Recording:
    def __init__(
        self,
        workspace: Workspace,
        plan: Plan,
        port: int,
        logs: Path,
        needs: Needs,
        keep_bodies: bool = False,
        cores: linux.Cores = frozenset(),
        barrier: StartBarrier | None = None,
    ) -> None:
        self._workspace, self._plan, self._port, self._logs, self._needs = workspace, plan, port, logs, needs
        self._keep_bodies, self._cores, self._barrier = keep_bodies, cores, barrier
        # wrk, and the relay if there is one.
        self.processes: list[Process] = []

    def __enter__(self) -> Self:
        plan = self._plan
        if plan.connections > (room := (self._workspace.open_files - 200) // 2):
            raise HarnessFailed(
                f"this load needs {plan.connections} connections, and the hard limit on open files allows "
                f"{room}. Raise it (ulimit -Hn), or set a shorter deadline_ms"
            )
        haproxy_log = self._logs / "haproxy.log"
        self._log_offset = haproxy_log.stat().st_size if haproxy_log.exists() else 0
        with ExitStack() as cleanup:
            self._folder = self._workspace.new_folder()
            cleanup.callback(shutil.rmtree, self._folder, ignore_errors=True)
            ports = cleanup.enter_context(Ports())
            cleanup.callback(self._workspace.end, self.processes)
            via_port = self._start_relay(ports.reserve()) if self._needs.relay else self._port
            self._start_wrk(launch_wrk(plan, self._port, self._folder, self._keep_bodies, self._cores, via_port))
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _start_relay(self, port: int) -> int:
        def ready() -> None:
            socket.create_connection(("127.0.0.1", port), 1).close()

        command = Revision().module("scalelab.load.relay", str(port), str(self._port))
        self.processes.append(
            self._workspace.start(Launch("relay", command, ready=ready, cores=self._cores), self._logs)
        )
        wait_ready(self.processes)
        return port

    def _start_wrk(self, launch: Launch) -> None:
        if self._barrier:
            earliest = clock() + WRK_START_S + lead_s(self._plan) + len(self._plan.kind) * LOADING_A_SLOT_S
            launch = replace(launch, command=[*launch.command, self._barrier.agree(earliest)])
        self._wrk = self._workspace.start(launch, self._logs)
        self.processes.append(self._wrk)
        events, give_up_at = self._folder / "events", clock() + 30
        while not events.exists() or events.stat().st_size < log.EVENT.itemsize:
            self._check_written()
            if self._wrk.exit_code is not None or clock() > give_up_at:
                raise self._wrk.failure("did not begin its plan", error=HarnessFailed)
            time.sleep(0.002)
        self._started_at = float(np.fromfile(events, log.EVENT, count=1)["at"][0])
        self._start_up_cpu_s = self._wrk.usage.cpu_s() or 0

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
        self._check_written()
        for process in self.processes:
            if process.exit_code:
                process.check()
        last_s = load.measured_s + load.deadline_ms / 1000 + DRAIN_MARGIN_S
        return now_s >= load.measured_s and (self._wrk.exit_code is not None or now_s > last_s)

    def finish(self) -> Recorded:
        if self._wrk.exit_code is None:
            # wrk flushes the log as it exits.
            self._wrk.stop(timeout_s=15)
            if self._wrk.exit_code:
                raise self._wrk.failure("did not end its log", error=HarnessFailed)
            time.sleep(LOGGING_S)
        self._check_written()
        plan, events = self._plan, np.fromfile(self._folder / "events", log.EVENT)
        with (self._logs / "haproxy.log").open("rb") as haproxy_log:
            haproxy_log.seek(self._log_offset)
            waiting = log.waiting_slots(haproxy_log)
        bodies, wrong = log.read_bodies(self._folder / "bodies", plan, keep=self._keep_bodies)
        history = log.build_history(plan, events, waiting, bodies, wrong)
        lag_ms = log.own_lag_ms(events)
        measured_lag_ms = lag_ms[history.sent_s[: len(lag_ms)] >= 0]
        lag_p99_ms = float(np.quantile(measured_lag_ms, 0.99)) if len(measured_lag_ms) else 0

        limit = limits.of_connections(plan, history, lag_ms)
        if limit:
            self._needs.max_connections = MAX_CONNECTIONS
        if (events["kind"] == log.INTERIM).any():
            self._needs.relay, limit = True, Limit("lifted", "the generator took a 1xx reply for a whole one")
        wrk_cpu_s = (self._wrk.usage.cpu_s() or 0) - self._start_up_cpu_s
        limit = limit or limits.of_large_replies(history, log.large_replies(events), wrk_cpu_s)
        return Recorded(history, round(lag_p99_ms, 2), limit or limits.of_lag(lag_p99_ms))

    def _check_written(self) -> None:
        self._workspace.check_room(self._logs)
        if self._wrk.exit_code == WRITE_FAILED:
            raise HarnessFailed("the recorder could not write its log", f"make room in {self._workspace.path}")
