"""A user's `[metrics]`: numbers from SQL, a Prometheus endpoint or a command."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import psycopg
from prometheus_client.parser import text_string_to_metric_families

from scalelab import loopback
from scalelab.analysis.figures import Unknown
from scalelab.collectors.collector import Clock, Collected
from scalelab.definition.system import OwnMetric, series_of
from scalelab.errors import CannotMeasure
from scalelab.hosts.process import Launch, Process, wait_ready

if TYPE_CHECKING:
    from scalelab.stack.stack import Stack

READ_TIMEOUT_S = 60
POLL_S = 0.1


class OwnMetrics:
    """They are read before the load and after it, so that reading does not disturb it."""

    def __init__(
        self, stack: Stack, metrics: Mapping[str, OwnMetric], launch: Callable[[str, Sequence[str]], Launch]
    ) -> None:
        self._stack, self._metrics, self._launch = stack, metrics, launch
        self._before: dict[str, float] = {}
        self._scraped: dict[str, list[Process]] = {}
        self._counters: set[str] = set()
        self._collected = Collected()

    def start(self) -> None:
        for name, metric in self._metrics.items():
            # A query is tried now in any case, so that a mistake in it does not cost a whole load.
            if metric.increase or metric.per_request or not metric.command:
                try:
                    self._before[name] = self._read(name, metric, before=True)
                except Unknown as reason:
                    if metric.increase or metric.per_request or metric.prometheus:
                        self._collected.missing[name] = f"before the load, {reason}"

    def sample(self, now_s: Clock, *, edge: bool) -> None:
        """Nothing is read during the load."""

    def drain(self) -> None:
        for name, metric in self._metrics.items():
            give_up_at = time.monotonic() + metric.drain_s
            with suppress(Unknown):
                while time.monotonic() < give_up_at and self._read(name, metric):
                    self._stack.check()
                    time.sleep(POLL_S)

    def finish(self, now_s: Clock) -> Collected:
        for name, metric in self._metrics.items():
            if name not in self._collected.missing:
                try:
                    self._collected.final_state[name] = value = self._final(name, metric)
                    if value and metric.example:
                        self._collected.final_state[f"example:{name}"] = self._ask(name, metric.example)
                except Unknown as reason:
                    self._collected.missing[name] = str(reason)
        return self._collected

    def _final(self, name: str, metric: OwnMetric) -> float:
        value = self._read(name, metric)
        if not (metric.increase or metric.per_request or name in self._counters):
            return value
        restarted = metric.prometheus and self._scraped[name] != self._asked(metric)
        if restarted or (name in self._counters and value < self._before[name]):
            raise Unknown("its process was restarted, or its counter fell, so part of the count is lost")
        return value - self._before[name]

    def _read(self, name: str, metric: OwnMetric, *, before: bool = False) -> float:
        if metric.prometheus:
            return self._scrape(name, metric, before=before)
        answer = self._ask(name, metric.command or metric.sql)
        if answer is None:
            raise Unknown("it gave no value. For a sum of no rows, use coalesce")
        with suppress(ValueError):
            if math.isfinite(value := float(answer)):
                return value
        raise CannotMeasure(f"the metric `{name}` did not give one number", repr(answer[:200]))

    def _ask(self, name: str, question: str | Sequence[str]) -> str | None:
        """A query's first row, or a command's output."""
        stack = self._stack
        if not isinstance(question, str):
            output = stack.folder / "metric-output"
            launch = self._launch(f"metric-{name}", question)
            # Its log would mix the answer with any warnings.
            command = ["sh", "-c", 'exec "$@" > "$0"', str(output), *launch.command]
            stack.workspace.run(replace(launch, command=command, ready_timeout_s=READ_TIMEOUT_S), stack.options.logs)
            return output.read_text(errors="replace").strip()
        assert stack.postgres
        if not stack.processes["postgres"].answering:
            raise Unknown("Postgres is down. Add a `heal` fault")
        wait_ready([stack.processes["postgres"]])
        try:
            with stack.postgres.connect() as connection:
                connection.execute(
                    f"SET default_transaction_read_only = on; SET statement_timeout = '{READ_TIMEOUT_S}s'"
                )
                rows = connection.execute(question.encode()).fetchmany(2)
                stack.processes["postgres"].usage.exclude(connection.info.backend_pid)
        except psycopg.Error as error:
            raise CannotMeasure(f"the query of the metric `{name}` failed", str(error)) from None
        if not rows or None in rows[0]:
            return None
        is_example = question == self._metrics[name].example
        return str(rows[0][0]) if is_example else "\n".join(" ".join(map(str, row)) for row in rows)

    def _asked(self, metric: OwnMetric) -> list[Process]:
        return [self._stack.processes[metric.process]] if metric.process else self._stack.having("replica")

    def _scrape(self, name: str, metric: OwnMetric, *, before: bool) -> float:
        series, labels = series_of(metric.prometheus)
        self._scraped.setdefault(name, self._asked(metric))
        values = []
        for process in self._asked(metric):
            if not process.answering:
                raise Unknown(f"{process.name} is down")
            port, host = process.launch.port or self._stack.ports[process.name], self._stack.arm.load.host
            try:
                reply = loopback.request(port, metric.endpoint, headers={"Host": host} if host else None)
                if reply.status != 200:
                    raise ValueError(f"status {reply.status}")
                families = list(text_string_to_metric_families(reply.body.decode()))
            except (OSError, ValueError) as error:
                what = f"{process.name} gave no Prometheus page for the metric `{name}`"
                raise CannotMeasure(what, f"{metric.endpoint}: {error}") from None
            for family, sample in ((one, sample) for one in families for sample in one.samples):
                # The parser adds _total to a counter that lacks it.
                names = (sample.name, family.name if sample.name == f"{family.name}_total" else "")
                if series in names and labels.items() <= sample.labels.items():
                    values.append(sample.value)
                    is_quantile = family.type == "summary" and sample.name == family.name
                    if sample.name.endswith("_total") or (family.type in ("histogram", "summary") and not is_quantile):
                        self._counters.add(name)
        # A series often appears only with its first event.
        if not (values or before) or not math.isfinite(sum(values)):
            raise Unknown("the page has no value for this series. Make the service export it from the start")
        return sum(values)
