"""Running totals from the servers themselves, sampled during a trial. Only those that a figure needs are read."""

import math
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial

import psutil
import psycopg

from scalelab.analysis.history import Counter
from scalelab.hosts import linux
from scalelab.hosts.process import Process
from scalelab.stack.stack import Stack
from scalelab_service.settings import SECTIONS

QUERIES = "SELECT coalesce(sum(calls), 0)::bigint FROM scalelab.pg_stat_statements(false)"
INSTALL = "CREATE SCHEMA IF NOT EXISTS scalelab; CREATE EXTENSION IF NOT EXISTS pg_stat_statements SCHEMA scalelab"
FAMILY_EVERY_S = 5


class Sampler:
    """One serves every load of a stack, since connecting and finding the processes take longer than sampling."""

    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self._connection: psycopg.Connection | None = None
        self._families: dict[psutil.Process, str] = {}
        self._found_at: dict[Process, float] = {}
        self._cpu_s: dict[psutil.Process, float] = {}
        self._children_s: dict[psutil.Process, float] = {}
        stack.on_exit(lambda: self._connection.close() if self._connection else None)

    def begin(self, sources: Collection[str]) -> None:
        stack = self._stack
        self._watch_processes = "process" in sources
        self._readers: dict[str, Callable[[], float]] = {}
        if "postgres" in sources and stack.postgres:
            self._readers["queries:postgres"] = self._queries
        if "redis" in sources:
            self._readers |= {f"reads:{name}": shard.reads for name, shard in stack.shards.items()}
        for name in stack.dependencies:
            if (name in SECTIONS and "catalog" in sources) or (name == "partner" and "partner" in sources):
                self._readers[f"{'shipments' if name == 'partner' else 'calls'}:{name}"] = partial(self._calls, name)
        self._samples: dict[str, tuple[list[float], list[float]]] = {}
        self._last: dict[str, float] = {}
        self._peak_bytes = 0

    def sample(self, now_s: Callable[[], float]) -> None:
        for name, read in self._readers.items():
            if self._stack.processes[name.partition(":")[2]].answering:
                # A server that a fault has just restarted does not answer yet.
                with suppress(OSError):
                    self._note(name, read(), now_s())
        if self._watch_processes:
            self._sample_processes(now_s)

    def counters(self) -> dict[str, Counter]:
        missing = [name for name in self._readers if name not in self._samples]
        return {name: Counter(*samples) for name, samples in self._samples.items()} | dict.fromkeys(
            missing, Counter([0], [0])
        )

    def _note(self, name: str, value: float, at_s: float) -> None:
        moments_s, totals = self._samples.setdefault(name, ([], []))
        last = self._last.get(name, 0)
        # A restarted server counts from zero again.
        totals.append((totals[-1] if totals else 0) + (value - last if value >= last else value))
        moments_s.append(at_s)
        self._last[name] = value

    def _calls(self, name: str) -> float:
        return self._stack.dependencies[name].counts()["calls"]

    def _queries(self) -> float:
        assert self._stack.postgres
        try:
            if self._connection is None or self._connection.closed:
                self._connection = self._stack.postgres.connect()
                self._connection.execute(INSTALL)
            return float(self._connection.execute(QUERIES).fetchall()[0][0])
        except psycopg.OperationalError as error:
            raise ConnectionError(error) from None

    def _sample_processes(self, now_s: Callable[[], float]) -> None:
        # A user's service may start processes at any time.
        for name, process in self._stack.processes.items():
            role = "cpu_s" if name.startswith("api-") else "other_cpu_s"
            forks = self._stack.arm.service is not None and role == "cpu_s"
            if not process.ended and (
                forks or time.monotonic() - self._found_at.get(process, -math.inf) > FAMILY_EVERY_S
            ):
                self._found_at[process] = time.monotonic()
                self._families |= dict.fromkeys(process.family(), role)
        resident_bytes, living = 0, set()
        for member, role in self._families.items():
            with suppress(OSError, psutil.Error):
                self._cpu_s[member] = linux.cpu_s(member)
                if role == "cpu_s":
                    self._children_s[member] = sum(member.cpu_times()[2:4])
                    resident_bytes += member.memory_info().rss
                living.add(member)
        at_s, self._peak_bytes = now_s(), max(self._peak_bytes, resident_bytes)
        for role in ("cpu_s", "other_cpu_s"):
            own = [member for member in self._cpu_s if self._families[member] == role]
            # A process that has ended is known by its last reading, and also by its parent's count if it was reaped.
            ended_s = sum(self._cpu_s[member] for member in own if member not in living)
            reaped_s = sum(self._children_s.get(member, 0) for member in own if member in living)
            total_s = sum(self._cpu_s[member] for member in own if member in living) + max(ended_s, reaped_s)
            self._note(f"{role}:all", max(total_s, self._last.get(f"{role}:all", 0)), at_s)
        self._note("peak_memory_bytes", self._peak_bytes, at_s)
