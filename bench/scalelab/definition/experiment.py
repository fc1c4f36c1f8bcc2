"""An experiment: as it is written in its file, and as the runner takes it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from scalelab.definition.calls import Name, ValueName, as_text
from scalelab.definition.claims import WrittenClaim, WrittenFigure
from scalelab.definition.conversion import Record, hash_of
from scalelab.definition.data import Data
from scalelab.definition.faults import Fault, Target
from scalelab.definition.metrics import Figure, Metric
from scalelab.definition.settings import Settings
from scalelab.definition.system import Environment, OwnMetric, OwnProcess, OwnSystem, Service, Word
from scalelab.definition.url import Url
from scalelab.definition.workload import MAX_DURATION_S, Load
from scalelab.plugin import lab
from scalelab.results.format import Claim, Metadata, Timing

MAX_ARMS = 12
MAX_FAULTS = 100
MAX_PROCESSES = 20
MetricName = Annotated[str, Meta(pattern=r"\A[A-Za-z][\w-]{0,63}\Z")]
Moment = Annotated[float, Meta(ge=0, le=MAX_DURATION_S)]


class ArmExtras(Record, frozen=True, kw_only=True):
    """The keys of an arm that are not settings."""

    env: Environment = {}
    args: tuple[Word, ...] = ()
    url: str = ""
    load: dict[str, Any] = {}
    faults: Annotated[tuple[Fault, ...], Meta(max_length=MAX_FAULTS)] = ()
    description: Annotated[str, Meta(max_length=500)] = ""


class Gate(Record, frozen=True, kw_only=True):
    """By metric. The gate judges these besides its usual ones."""

    tolerance_percent: dict[str, Annotated[float, Meta(gt=0, le=1000)]] = {}


class ExperimentFile(Record, frozen=True, kw_only=True):
    title: str = ""
    question: str = ""
    timing: Timing = "delay"
    rounds: Annotated[int, Meta(ge=2, le=30)] = 3
    quick_scale: Annotated[float, Meta(gt=0, le=1)] = 0.5
    service: Service | None = None
    processes: Annotated[dict[Name, OwnProcess], Meta(max_length=MAX_PROCESSES)] = {}
    metrics: Annotated[dict[MetricName, OwnMetric], Meta(max_length=30)] = {}
    data: Annotated[dict[ValueName, Data], Meta(max_length=200)] = {}
    gate: Gate = Gate()
    settings: dict[str, Any] = {}
    replica: dict[Annotated[int, Meta(ge=1)], dict[str, Any]] = {}
    load: dict[str, Any] = {}
    phases: Annotated[dict[Name, tuple[Moment, Moment]], Meta(max_length=20)] = {}
    faults: Annotated[tuple[Fault, ...], Meta(max_length=MAX_FAULTS)] = ()
    arms: Annotated[dict[Name, dict[str, Any]], Meta(max_length=MAX_ARMS)] = {}
    figures: Annotated[tuple[WrittenFigure, ...], Meta(max_length=30)] = ()
    claims: Annotated[tuple[WrittenClaim, ...], Meta(max_length=100)] = ()


@dataclass(frozen=True)
class Arm:
    name: str
    settings: Settings
    load: Load
    faults: tuple[Fault, ...] = ()
    # As the file has them. With none, the arm runs the lab's system.
    tables: OwnSystem | None = None
    by_replica: dict[int, dict[str, Any]] = field(default_factory=dict)
    figures: tuple[Figure, ...] = ()
    # Those of them that the file names, in `figures` or in a claim.
    named_figures: tuple[Figure, ...] = ()
    env: Environment = field(default_factory=dict)
    args: tuple[str, ...] = ()
    description: str = ""
    # Of a service that already runs.
    url: Url | None = None

    @cached_property
    def own(self) -> OwnSystem | None:
        """The user's system as this arm starts it."""
        if self.tables is None:
            return None
        edit, service = msgspec.structs.replace, self.tables.service
        if self.url:
            return edit(self.tables, service=edit(service, url=self.url.origin, env=service.env | self.env))
        return edit(self.tables, service=edit(service, command=service.command + self.args, env=service.env | self.env))

    @property
    def by_request(self) -> bool:
        """Its results are broken down by request unasked. The lab's claims name the requests that they are about."""
        return self.own is not None or bool(self.load.flows)

    @property
    def declared(self) -> dict[str, Metric]:
        return self.own.declared if self.own else {}

    @property
    def workload(self) -> str:
        """A hash of what this arm asks of the service. How the service is built and started is part of its code."""
        edit, load = msgspec.structs.replace, self.load
        mix = tuple(edit(request, name="request", expect_status=(), expect_text="") for request in load.single_requests)
        stages = load.stages or (edit(load.all_stages[0], duration_s=1),)
        asked: list[object] = [mix, stages, load.think_ms, load.arrivals, load.keys, load.sessions, load.connections]
        for flow in load.all_flows[len(mix) :]:
            steps = tuple(edit(step, name=None, expect_status=(), expect_text="") for step in flow.steps)
            asked.append(edit(flow, name="flow", steps=steps))
        asked += [{name: table.identity} for name, table in load.data.items()]
        return hash_of([self.settings.named, asked, self.faults, self.env, self.args, self.by_replica])

    @property
    def targets(self) -> list[Target]:
        """What runs besides the replicas."""
        return self.own.targets if self.own else lab().targets(self)

    @property
    def spare_replicas(self) -> int:
        return sum(fault.action == "add" for fault in self.faults)

    def described(self) -> dict[str, str]:
        """What sets this arm up. It is committed, so it holds no word of a command and no value of `env`."""
        load = {key: getattr(self.load, key) for key in ("rate_rps", "users", "think_ms") if getattr(self.load, key)}
        shown = {key: as_text(value) for key, value in (self.settings.named | load).items()}
        shown |= {f"env.{name}": "(set)" for name in self.env} | ({"args": "(set)"} if self.args else {})
        shown |= {"description": self.description} if self.description else {}
        return shown | ({"faults": ", ".join(map(str, self.faults))} if self.faults else {})


@dataclass(frozen=True)
class Experiment:
    name: str
    folder: Path
    title: str
    question: str
    timing: Timing
    rounds: int
    quick_scale: float
    phases: dict[str, tuple[float, float]]
    arms: tuple[Arm, ...]
    claims: tuple[Claim, ...]
    tolerance_percent: dict[str, float]

    @property
    def metadata(self) -> Metadata:
        return Metadata(
            title=self.title,
            question=self.question,
            timing=self.timing,
            arms={arm.name: arm.described() for arm in self.arms},
            workloads={arm.name: arm.workload for arm in self.arms},
            phases=self.phases,
            claims=list(self.claims),
            metrics={name: metric for arm in self.arms for name, metric in arm.declared.items()},
        )

    @property
    def request_lines(self) -> dict[tuple[str, str], str]:
        """The method and path by arm and request. Results do not hold them."""
        pairs = ((arm, pair) for arm in self.arms for pair in zip(arm.load.names, arm.load.mix, strict=True))
        return {(arm.name, name): request.line for arm, (name, request) in pairs}

    @property
    def definition(self) -> str:
        """A hash of all that shapes the measurements."""
        arms = [
            (arm.name, arm.settings.named, _portable(arm.load), arm.faults, arm.own and arm.own.service, arm.by_replica)
            for arm in self.arms
        ]
        tables = self.arms[0].tables
        metrics = {name: metric.definition for name, metric in self.arms[0].declared.items()}
        return hash_of(
            [
                self.timing,
                self.phases,
                arms,
                *([tables.processes, metrics] if tables and (tables.processes or metrics) else []),
            ]
        )

    def quick(self) -> Experiment:
        """One round, with every time on the timeline shrunk by `quick_scale`."""
        scale, edit = self.quick_scale, msgspec.structs.replace

        def shrink(arm: Arm) -> Arm:
            stages = tuple(edit(stage, duration_s=stage.duration_s * scale) for stage in arm.load.all_stages)
            faults = tuple(edit(fault, at_s=fault.at_s and fault.at_s * scale) for fault in arm.faults)
            return replace(arm, load=edit(arm.load, stages=stages), faults=faults)

        phases = {name: (start * scale, end * scale) for name, (start, end) in self.phases.items()}
        return replace(self, rounds=1, phases=phases, arms=tuple(map(shrink, self.arms)))


def _portable(load: Load) -> object:
    """Without the paths of its data files."""
    if not load.data:
        return load
    return [msgspec.structs.replace(load, data={}), {name: table.identity for name, table in load.data.items()}]
