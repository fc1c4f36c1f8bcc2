"""Faults: what can be done to which process."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from scalelab.definition.conversion import Record, check_name
from scalelab.definition.workload import MAX_DURATION_S, Share
from scalelab.errors import BadInput

Action = Literal[
    "kill", "stop", "freeze", "thaw", "restart", "add", "flush", "slow", "fail", "hang", "flaky", "capacity", "heal"
]
# The system under test is its replicas, stores and workers. An external service stands for somebody else's.
Role = Literal["replica", "store", "worker", "external", "balancer", "proxy", "tool"]
SYSTEM_ROLES: tuple[Role, ...] = ("replica", "store", "worker")
PROCESS_ACTIONS = ("kill", "stop", "freeze", "thaw", "restart", "heal")
SWITCHES = ("slow", "fail", "hang")
Milliseconds = Annotated[float, Meta(ge=0, le=600_000)]


@dataclass(frozen=True)
class Target:
    """A process that a fault can be aimed at, by its own name or by its group's."""

    name: str
    role: Role
    group: str = ""
    # Beyond those that any process takes.
    actions: Sequence[str] = ()
    # The kinds of `flaky`.
    kinds: Sequence[str] = ()


POSTGRES = Target("postgres", "store", "postgres", SWITCHES)


def replica(number: int) -> Target:
    return Target(f"api-{number}", "replica")


def redis_shard(number: int) -> Target:
    return Target(f"redis-{number}", "store", "redis", (*SWITCHES, "flush"))


class Fault(Record, frozen=True, kw_only=True):
    action: Action
    target: str = ""
    # Without a time, the fault is in place before the load starts.
    at_s: Annotated[float, Meta(ge=0, le=MAX_DURATION_S)] | None = None
    delay_ms: Milliseconds = 500
    jitter_ms: Milliseconds = 0
    share: Share = 1
    # None named means all that the target has.
    kinds: tuple[str, ...] = ()
    calls: Annotated[int, Meta(ge=1, le=100_000)] = 10

    def __str__(self) -> str:
        return f"{self.action} {self.target}".strip() + (f" {self.calls}" if self.action == "capacity" else "")

    @property
    def needs_store_proxy(self) -> bool:
        return self.action in SWITCHES and bool(re.fullmatch(r"postgres|redis(-\d+)?", self.target))

    def select(self, running: Sequence[Target]) -> list[Target]:
        """The processes, of those in a stack, that this fault acts on."""
        if self.action == "add":
            if self.target:
                raise BadInput("`add` takes no target: it adds the next replica.")
            return []
        fitting = [target for target in running if self.action in (*PROCESS_ACTIONS, *target.actions)]
        if self.target:
            chosen = [target for target in fitting if self.target in (target.name, target.group)]
        else:
            chosen = fitting if self.action in ("heal", "flush", "flaky") else []
        if not chosen:
            given = f"`{self.action}` does not apply to `{self.target}`" if self.target else "the target is missing"
            names = ", ".join(target.name for target in fitting)
            raise BadInput(f"{given}. Targets for `{self.action}` here: {names or 'none'}.")
        for kind in self.kinds if self.action == "flaky" else ():
            check_name(kind, chosen[0].kinds, "kind", "kinds")
        return chosen
