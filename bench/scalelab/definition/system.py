"""A user's system: the `[service]`, `[processes]` and `[metrics]` tables."""

import difflib
import graphlib
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from scalelab.definition.conversion import Record, check_name, hash_of
from scalelab.definition.faults import POSTGRES, SWITCHES, Target, redis_shard
from scalelab.definition.metrics import Metric, per_request
from scalelab.errors import BadInput

Word = Annotated[str, Meta(pattern=r"\A[^\x00]*\Z")]
Command = Annotated[tuple[Word, ...], Meta(min_length=1)]
Environment = dict[Annotated[str, Meta(pattern=r"\A[^=\x00]+\Z")], Word | int | float | bool]
Timeout = Annotated[float, Meta(gt=0, le=600)]

PLACEHOLDER = re.compile(r"\{([\w-]+(?:\.\w+)?)\}")
ADDRESS_PARTS = ("url", "host", "port")
STORE_PARTS = (*ADDRESS_PARTS, "user", "password", "database")
DRAIN = Metric("drain_s", "s", "lower", "count", "Time that the queued work took after the load", "own", 0.25, 0.5)
# What the harness calls its own processes and steps.
RESERVED = re.compile(
    r"postgres|redis|haproxy|wrk|relay|prometheus|grafana|initdb|service|build|seed|seed_once|stores|proxies|before-service|"
    r"(api|redis|proxy|setup|metric|ready)-.*"
)


class Service(Record, frozen=True, kw_only=True):
    command: tuple[Word, ...] = ()
    # In place of `command`: one that already runs, and the certificates that it is verified by.
    url: str = ""
    ca_file: Word = ""
    folder: Word = "."
    ready: str = "/"
    ready_timeout_s: Timeout = 30
    env: Environment = {}
    needs: tuple[Literal["postgres", "redis"], ...] = ()
    build: Command | None = None
    seed_once: Command | None = None
    seed: Command | None = None


class OwnProcess(Record, frozen=True, kw_only=True):
    command: Command
    env: Environment = {}
    # A path that answers 2xx, or a command that succeeds, once it is ready.
    ready: str | Command | None = None
    ready_timeout_s: Timeout = 30
    setup: Command | None = None
    after: tuple[str, ...] | None = None
    external: bool = False


class OwnMetric(Record, frozen=True, kw_only=True):
    sql: Word = ""
    prometheus: str = ""
    command: Command | None = None
    # For `prometheus`: the path, and the process to ask in place of the replicas.
    endpoint: str = "/metrics"
    process: str = ""
    increase: bool = False
    per_request: bool = False
    better: Literal["lower", "higher", "neither"] = "lower"
    drain_s: Annotated[float, Meta(ge=0, le=600)] = 0
    # A query, or a command, that gives an id from one case of what is counted.
    example: Word | Command | None = None

    def declared(self, name: str) -> Metric:
        facts = Metric(name, "count", self.better, "count", "", "own", reads_replies=bool(self.example))
        facts = replace(facts, definition=hash_of(replace(self, example=None)), invariant=self.better != "higher")
        if self.per_request:
            return replace(facts, unit="per request", tolerance=0.05, floor=0.02)
        return replace(facts, floor=0.5)


class OwnSystem(Record, frozen=True, kw_only=True):
    service: Service
    processes: dict[str, OwnProcess] = {}
    metrics: dict[str, OwnMetric] = {}

    @property
    def targets(self) -> list[Target]:
        stores = [store for store in (POSTGRES, redis_shard(1)) if store.group in self.service.needs]
        return stores + [
            Target(name, "external" if process.external else "worker", actions=SWITCHES if self.listens(name) else ())
            for name, process in self.processes.items()
        ]

    @property
    def declared(self) -> dict[str, Metric]:
        calls = (calls_metric(name) for name in self.processes if self.listens(name))
        counted = {name: per_request(name, "", "calls") for name in calls}
        counted |= {DRAIN.name: DRAIN} if any(metric.drain_s for metric in self.metrics.values()) else {}
        return counted | {name: metric.declared(name) for name, metric in self.metrics.items()}

    def listens(self, name: str) -> bool:
        """It is given its port, or somebody is told to call it."""
        process = self.processes[name]
        is_called = any(found.partition(".")[0] == name for _, found in self._placeholders() if "." in found)
        is_scraped = any(metric.process == name for metric in self.metrics.values())
        given_port = any("{port}" in str(word) for word in (*process.command, *process.env.values()))
        return given_port or is_called or is_scraped or isinstance(process.ready, str)

    @property
    def start_order(self) -> dict[str, set[str]]:
        """What each process, the seed and the service wait for, besides Postgres and Redis."""
        order: dict[str, set[str]] = {}
        for name, process in self.processes.items():
            # A server may be what the seed fills. A worker needs the tables that the seed makes.
            default = () if self.listens(name) else ("seed",)
            called = {found.partition(".")[0] for where, found in self._placeholders() if where == f"processes.{name}"}
            order[name] = {*default, *(called & order.keys())} if process.after is None else set(process.after)
        order["seed"] = {name for name in self.processes if not _waits_for(order, name, {"seed", "service"})}
        order["service"] = {"seed", *(name for name in self.processes if not _waits_for(order, name, {"service"}))}
        return order

    def check(self) -> None:
        self._check_service()
        for name, process in self.processes.items():
            if RESERVED.fullmatch(name):
                raise BadInput(f"processes.{name}: scalelab uses this name itself. Choose another.")
            for other in process.after or ():
                check_name(
                    other,
                    [*self.processes, *self.service.needs, "seed", "service"],
                    "process",
                    f"processes.{name}.after",
                )
        try:
            graphlib.TopologicalSorter(self.start_order).prepare()
        except graphlib.CycleError as error:
            raise BadInput(f"processes: {' waits for '.join(reversed(error.args[1]))}. Change `after`.") from None
        for name, metric in self.metrics.items():
            self.check_metric(metric, f"metrics.{name}")
        for where, found in self._placeholders():
            self._check_address(found, where)

    def _check_service(self) -> None:
        service = self.service
        if bool(service.command) == bool(service.url):
            raise BadInput("service: give a `command` that starts it, or else the `url` at which it runs.")
        if service.ca_file and not service.url:
            raise BadInput("service.ca_file: it goes with a `url`.")
        started = {f"service.{key}": getattr(service, key) for key in ("needs", "build", "seed_once")}
        started |= {f"metrics.{name}": not metric.command for name, metric in self.metrics.items()}
        for where in (where for where, given in {**started, "processes": self.processes}.items() if given):
            if service.url:
                raise BadInput(
                    f"{where}: with a `url` scalelab starts no server. Only `seed` and a metric's `command` run."
                )

    def check_metric(self, metric: OwnMetric, where: str) -> None:
        if sum(map(bool, (metric.sql, metric.prometheus, metric.command))) != 1:
            raise BadInput(f"{where}: give one of `sql`, `prometheus` and `command`.")
        if (metric.sql or isinstance(metric.example, str)) and "postgres" not in self.service.needs:
            raise BadInput(f"{where}: a query needs `postgres` in service.needs. For another store, use `command`.")
        if metric.process:
            check_name(metric.process, self.processes, "process", f"{where}.process")
        if metric.prometheus:
            series_of(metric.prometheus, f"{where}.prometheus")

    def _check_address(self, found: str, where: str) -> None:
        """Other text in braces is left as it is, since a command may hold code."""
        name, dot, part = found.partition(".")
        known = [*self.service.needs, *self.processes, "service"]
        if dot and name in known:
            check_name(part, STORE_PARTS if name in self.service.needs else ADDRESS_PARTS, f"part of `{name}`", where)
        elif dot and name in ("postgres", "redis"):
            raise BadInput(f"{where}: {{{found}}} needs `{name}` in service.needs.")
        elif dot and part in STORE_PARTS and difflib.get_close_matches(name, known):
            check_name(name, known, "process", where)

    def _placeholders(self) -> Iterator[tuple[str, str]]:
        tables: dict[str, object] = {"service": self.service}
        tables |= {f"processes.{name}": process for name, process in self.processes.items()}
        tables |= {
            f"metrics.{name}": [metric.command, None if isinstance(metric.example, str) else metric.example]
            for name, metric in self.metrics.items()
        }
        for where, table in tables.items():
            yield from ((where, found) for found in PLACEHOLDER.findall(msgspec.json.encode(table).decode()))


def _waits_for(order: Mapping[str, set[str]], name: str, wanted: set[str]) -> bool:
    reached, new = set[str](), {name}
    while new := {other for one in new for other in order.get(one, ())} - reached:
        reached |= new
    return bool(reached & wanted)


def calls_metric(process: str) -> str:
    return f"{process}_calls_per_request"


def series_of(selector: str, where: str = "") -> tuple[str, dict[str, str]]:
    """The name and labels in `name{label="value"}`."""
    from prometheus_client.parser import text_string_to_metric_families

    try:
        if not re.fullmatch(r"[A-Za-z_:][\w:]*(\{.*\})?", selector) or re.search(r'(!=|[=!]~)\s*"', selector):
            raise ValueError
        [[sample]] = (family.samples for family in text_string_to_metric_families(f"{selector} 0\n"))
    except ValueError:
        raise BadInput(
            f"{where}: give a series, as in 'jobs_total{{state=\"done\"}}'. A path goes in `endpoint`."
        ) from None
    return sample.name, sample.labels
