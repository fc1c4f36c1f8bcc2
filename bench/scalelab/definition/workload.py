"""The `[load]` table: what is asked for, and how fast."""

from collections import Counter
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from scalelab.definition.calls import Call, Name, with_headers
from scalelab.definition.conversion import Record
from scalelab.definition.data import Table
from scalelab.definition.placeholders import found_in

MAX_DURATION_S = 3600
MAX_REQUESTS = 10_000_000
MAX_CONNECTIONS = 8000
MAX_KINDS, MAX_STEPS = 100, 50

Seconds = Annotated[float, Meta(gt=0, le=MAX_DURATION_S)]
Rate = Annotated[float, Meta(ge=0, le=100_000)]
Users = Annotated[int, Meta(ge=0, le=MAX_CONNECTIONS)]
Share = Annotated[float, Meta(ge=0, le=1)]
Think = Annotated[float, Meta(ge=0, le=600_000)]
Weight = Annotated[float, Meta(gt=0, le=1e9)]
DuplicateShare = Annotated[float, Meta(ge=0, lt=1)]


class Step(Call, frozen=True, kw_only=True):
    name: Name | None = None
    # The pause after its reply, in place of its flow's.
    think_ms: Think | None = None


class Request(Step, frozen=True, kw_only=True):
    name: Name = "request"
    weight: Weight = 1
    session: bool = False
    duplicate_share: DuplicateShare = 0


class Flow(Record, frozen=True, kw_only=True):
    name: Name
    steps: Annotated[tuple[Step, ...], Meta(min_length=1, max_length=MAX_STEPS)]
    weight: Weight = 1
    session: bool = False
    duplicate_share: DuplicateShare = 0
    # The pause between one step's reply and the next step.
    think_ms: Think = 0

    @property
    def pauses_s(self) -> list[float]:
        """After each step."""
        usual = [*[self.think_ms] * (len(self.steps) - 1), 0]
        pairs = zip(self.steps, usual, strict=True)
        return [(think_ms if step.think_ms is None else step.think_ms) / 1000 for step, think_ms in pairs]

    def uses(self, placeholder: str) -> bool:
        return any(step.uses(placeholder) for step in self.steps)


class Sessions(Call, frozen=True, kw_only=True):
    """Opened before the load, by this call or by steps. Each keeps its cookies, its saved values and its rows."""

    count: Annotated[int, Meta(ge=1, le=100_000)] = 100
    steps: Annotated[tuple[Step, ...], Meta(max_length=MAX_STEPS)] = ()
    at_once: Annotated[int, Meta(ge=1, le=1000)] | None = None

    @property
    def flow(self) -> Flow:
        return Flow(name="sessions", session=True, steps=self.steps or (Step(**_call_in(self)),))


class Keys(Record, frozen=True, kw_only=True):
    count: Annotated[int, Meta(ge=1, le=1_000_000)] = 50
    distribution: Literal["uniform", "zipf", "sweep"] = "uniform"
    exponent: Annotated[float, Meta(gt=0, le=10)] = 1
    hot_share: Share = 0


class Stage(Record, frozen=True, kw_only=True):
    duration_s: Seconds
    rate_rps: Rate | None = None
    users: Users | None = None
    ramp: bool = False

    @property
    def level(self) -> float:
        return self.rate_rps or self.users or 0


class WrittenLoad(Call, frozen=True, kw_only=True):
    rate_rps: Rate | None = None
    users: Users | None = None
    think_ms: Think = 0
    duration_s: Seconds | None = None
    stages: Annotated[tuple[Stage, ...], Meta(max_length=100)] = ()
    arrivals: Literal["even", "poisson"] = "even"
    warmup_s: Annotated[float, Meta(ge=0, le=600)] = 1
    deadline_ms: Annotated[float, Meta(ge=1, le=600_000)] = 2000
    connections: Annotated[int, Meta(ge=1, le=MAX_CONNECTIONS)] | None = None
    requests: Annotated[tuple[Request, ...], Meta(max_length=MAX_KINDS)] = ()
    flows: Annotated[tuple[Flow, ...], Meta(max_length=MAX_KINDS)] = ()
    keys: Keys = Keys()
    sessions: Sessions | None = None


class Load(WrittenLoad, frozen=True, kw_only=True):
    # The file's tables, of those that it uses.
    data: dict[str, Table] = {}

    @property
    def single_requests(self) -> tuple[Request, ...]:
        if not (self.requests or self.flows):
            return (Request(**_call_in(self), session=self.sessions is not None),)
        return tuple(replace(one, headers=with_headers(self.headers, one.headers)) for one in self.requests)

    @property
    def all_flows(self) -> tuple[Flow, ...]:
        """What an arrival may begin. A single request is a flow of one step."""
        singles = (
            Flow(
                name=one.name, steps=(one,), weight=one.weight, session=one.session, duplicate_share=one.duplicate_share
            )
            for one in self.single_requests
        )
        flows = (
            replace(
                flow, steps=tuple(replace(one, headers=with_headers(self.headers, one.headers)) for one in flow.steps)
            )
            for flow in self.flows
        )
        return (*singles, *flows)

    @property
    def mix(self) -> tuple[Step, ...]:
        """Every kind of request: the single ones, and then each flow's steps."""
        return tuple(step for flow in self.all_flows for step in flow.steps)

    @property
    def names(self) -> list[str]:
        """Of the mix. One with no name is known by its place, and a step whose name is taken by its flow's too."""
        singles = [one.name for one in self.requests] if self.requests or self.flows else ["request"]
        steps = [(flow.name, step.name, place) for flow in self.flows for place, step in enumerate(flow.steps, 1)]
        uses = Counter([*singles, *(flow.name for flow in self.flows), *(name for _, name, _ in steps)])
        return [
            *(name if singles.count(name) == 1 else f"{name}-{place}" for place, name in enumerate(singles, 1)),
            *(name if name and uses[name] == 1 else f"{flow}.{name or place}" for flow, name, place in steps),
        ]

    @property
    def flow_names(self) -> list[str]:
        """Of `all_flows`."""
        return [*self.names[: len(self.single_requests)], *self.flow_kinds]

    @property
    def flow_kinds(self) -> dict[str, range]:
        """Of the file's flows, their steps' places in the mix."""
        kinds, first = {}, len(self.requests)
        for flow in self.flows:
            kinds[flow.name] = range(first, first := first + len(flow.steps))
        return kinds

    @property
    def calls(self) -> tuple[Step, ...]:
        return (*(self.sessions.flow.steps if self.sessions else ()), *self.mix)

    def tables_of(self, flow: Flow) -> list[str]:
        return list(dict.fromkeys(one.name for one in found_in(flow.steps) if one.name in self.data))

    @property
    def host(self) -> str | None:
        """The first Host header that the file gives."""
        hosts = (fill(host, 1, 0) for request in self.mix if (host := request.header("host")))
        return next((host for host in hosts if "{" not in host), None)

    @property
    def all_stages(self) -> tuple[Stage, ...]:
        return self.stages or (Stage(duration_s=self.duration_s or 0, rate_rps=self.rate_rps, users=self.users),)

    @property
    def open_loop(self) -> bool:
        return self.all_stages[0].rate_rps is not None

    @property
    def measured_s(self) -> float:
        return sum(stage.duration_s for stage in self.all_stages)

    @property
    def peak(self) -> float:
        return max(stage.level for stage in self.all_stages)

    def longest_s(self, flow: Flow) -> float:
        """From when it is due until its last reply is too late."""
        return len(flow.steps) * self.deadline_ms / 1000 + sum(flow.pauses_s[:-1])

    @property
    def tail_s(self) -> float:
        """A flow that has begun runs to its end, so the load may go on for this long after its last arrival."""
        return max(map(self.longest_s, self.all_flows))


def _call_in(call: Call) -> dict[str, Any]:
    return {field: getattr(call, field) for field in Call.__struct_fields__}


def fill(template: str, key: int, number: int) -> str:
    return template.replace("{key}", str(key)).replace("{n}", str(number))
