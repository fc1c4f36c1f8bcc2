"""An experiment: as it is written in its file, and as the runner takes it."""

import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from scalelab.definition.claims import WrittenClaim, WrittenFigure
from scalelab.definition.conversion import Record
from scalelab.definition.faults import Fault
from scalelab.definition.metrics import Figure
from scalelab.definition.settings import Settings
from scalelab.definition.workload import MAX_DURATION_S, Load, Name
from scalelab.results.format import Claim, Outline, Timing
from scalelab_service.settings import SECTIONS

MAX_ARMS = 12
MAX_FAULTS = 100
Word = Annotated[str, Meta(pattern=r"\A[^\x00]*\Z")]
Command = Annotated[tuple[Word, ...], Meta(min_length=1)]
Environment = dict[Annotated[str, Meta(pattern=r"\A[^=\x00]+\Z")], Word | int | float | bool]
Moment = Annotated[float, Meta(ge=0, le=MAX_DURATION_S)]


class Service(Record, frozen=True, kw_only=True):
    command: Command
    folder: Word = "."
    ready: str = "/"
    ready_timeout_s: Annotated[float, Meta(gt=0, le=600)] = 30
    env: Environment = {}
    needs: tuple[Literal["postgres", "redis"], ...] = ()
    build: Command | None = None
    seed: Command | None = None


class ArmExtras(Record, frozen=True, kw_only=True):
    """The keys of an arm that are not settings."""

    env: Environment = {}
    args: tuple[Word, ...] = ()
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
    # The file's [service] table.
    table: Service | None = None
    by_replica: dict[int, dict[str, Any]] = field(default_factory=dict)
    figures: tuple[Figure, ...] = ()
    env: Environment = field(default_factory=dict)
    args: tuple[str, ...] = ()
    description: str = ""

    @property
    def service(self) -> Service | None:
        """The user's service as this arm starts it, or None for the lab's shop."""
        table = self.table
        return table and msgspec.structs.replace(table, command=table.command + self.args, env=table.env | self.env)

    @property
    def workload(self) -> str:
        """A hash of what this arm asks of the service. How the service is built and started is part of its code."""
        edit, load = msgspec.structs.replace, self.load
        mix = tuple(edit(request, expect_status=(), expect_text="") for request in load.mix)
        stages = load.stages or (edit(load.all_stages[0], duration_s=1),)
        asked = [mix, stages, load.think_ms, load.arrivals, load.keys, load.sessions, load.connections]
        return _hash([self.settings.named, asked, self.faults, self.env, self.args, self.by_replica])

    @property
    def dependencies(self) -> list[str]:
        """What must run besides the replicas. The shop's HTTP dependencies start only if the load can reach them."""
        shards = [f"redis-{n}" for n in range(1, self.settings.stack.redis_shards + 1)]
        if self.service:
            return [name for name in ("postgres", *shards) if name.partition("-")[0] in self.service.needs]
        paths = {request.path.partition("?")[0] for request in self.load.mix}
        sections = [name for name in SECTIONS if paths & {"/api/storefront", f"/api/storefront/{name}"}]
        return ["postgres", *shards, *sections, *(["partner"] if "/api/fulfillments" in paths else [])]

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


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    return f"{value:.15g}" if isinstance(value, float) else msgspec.json.encode(value).decode()


def _hash(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(msgspec.to_builtins(value, str_keys=True), order="sorted")).hexdigest()[
        :16
    ]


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
    def outline(self) -> Outline:
        return Outline(
            title=self.title,
            question=self.question,
            timing=self.timing,
            arms={arm.name: arm.described() for arm in self.arms},
            workloads={arm.name: arm.workload for arm in self.arms},
            phases=self.phases,
            claims=list(self.claims),
        )

    @property
    def definition(self) -> str:
        """A hash of all that shapes the measurements."""
        arms = [(a.name, a.settings.named, a.load, a.faults, a.service, a.by_replica) for a in self.arms]
        return _hash([self.timing, self.phases, arms])

    def quick(self) -> "Experiment":
        """One round, with every time on the timeline shrunk by `quick_scale`."""
        scale, edit = self.quick_scale, msgspec.structs.replace

        def shrink(arm: Arm) -> Arm:
            stages = tuple(edit(stage, duration_s=stage.duration_s * scale) for stage in arm.load.all_stages)
            faults = tuple(edit(fault, at_s=fault.at_s and fault.at_s * scale) for fault in arm.faults)
            return replace(arm, load=edit(arm.load, stages=stages), faults=faults)

        phases = {name: (start * scale, end * scale) for name, (start, end) in self.phases.items()}
        return replace(self, rounds=1, phases=phases, arms=tuple(map(shrink, self.arms)))
