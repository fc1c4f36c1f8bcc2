"""Running totals from the servers themselves, sampled during a load. Only those that a figure needs are read."""

from collections.abc import Callable, Collection
from functools import partial

import psycopg
from psycopg import sql

from scalelab.analysis.history import Counter
from scalelab.stack.stack import Stack
from scalelab_service.settings import SECTIONS

INSTALL = "CREATE SCHEMA IF NOT EXISTS scalelab; CREATE EXTENSION IF NOT EXISTS pg_stat_statements SCHEMA scalelab"
# The service may have installed the extension itself, in a schema of its own choice.
SCHEMA = (
    "SELECT nspname FROM pg_extension JOIN pg_namespace n ON n.oid = extnamespace WHERE extname = 'pg_stat_statements'"
)
QUERIES = sql.SQL("SELECT coalesce(sum(calls), 0)::bigint FROM {}.pg_stat_statements(false)")


class ServerCollector:
    """One serves every load of a stack, since connecting takes longer than sampling."""

    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self._connection: psycopg.Connection | None = None
        stack.on_exit(lambda: self._connection.close() if self._connection else None)

    def begin(self, sources: Collection[str]) -> None:
        stack = self._stack
        self._readers: dict[str, Callable[[], float]] = {}
        if "postgres" in sources and stack.postgres:
            self._readers["queries:postgres"] = self._queries
        if "redis" in sources:
            self._readers |= {f"reads:{name}": shard.reads for name, shard in stack.shards.items()}
        for name in stack.dependencies:
            if (name in SECTIONS and "catalog" in sources) or (name == "partner" and "partner" in sources):
                self._readers[f"{'shipments' if name == 'partner' else 'calls'}:{name}"] = partial(self._calls, name)
        self._samples: dict[str, tuple[list[float], list[float]]] = {name: ([], []) for name in self._readers}
        self._last: dict[str, float] = {}
        self._attempts: dict[str, list[bool]] = {name: [] for name in self._readers}

    def sample(self, now_s: Callable[[], float]) -> None:
        for name, read in self._readers.items():
            if self._stack.processes[name.partition(":")[2]].answering:
                try:
                    self._note(name, read(), now_s())
                except OSError:
                    # A server that a fault has just restarted does not answer yet.
                    self._attempts[name].append(False)
                else:
                    self._attempts[name].append(True)

    @property
    def missing(self) -> dict[str, str]:
        """By family of counters. A total means nothing without its first reading and its last."""
        unread = (
            name for name, went_well in self._attempts.items() if not (went_well and went_well[0] & went_well[-1])
        )
        return {family: f"{server} did not give its count" for family, server in (name.split(":") for name in unread)}

    def counters(self) -> dict[str, Counter]:
        missing = self.missing
        return {name: Counter(*one) for name, one in self._samples.items() if name.partition(":")[0] not in missing}

    def _note(self, name: str, value: float, at_s: float) -> None:
        moments_s, totals = self._samples[name]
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
                self._query = QUERIES.format(sql.Identifier(self._connection.execute(SCHEMA).fetchall()[0][0]))
            return float(self._connection.execute(self._query).fetchall()[0][0])
        except psycopg.Error as error:
            if self._connection:
                self._connection.close()
            raise ConnectionError(error) from None
