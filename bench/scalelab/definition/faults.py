"""Faults: what can be done to which process."""

from typing import Annotated, Literal, get_args

from msgspec import Meta

from scalelab.definition.conversion import Record
from scalelab.definition.workload import MAX_DURATION_S, Share
from scalelab.errors import BadInput
from scalelab_service.dependencies.switches import PartnerFault
from scalelab_service.settings import SECTIONS

Action = Literal[
    "kill", "stop", "freeze", "thaw", "restart", "add", "flush", "slow", "fail", "hang", "flaky", "capacity", "heal"
]
SWITCHES = ("slow", "fail", "hang")
STORES = ("postgres", "redis")
PARTNER_FAULTS: tuple[PartnerFault, ...] = get_args(PartnerFault)
Milliseconds = Annotated[float, Meta(ge=0, le=600_000)]


class Fault(Record, frozen=True, kw_only=True):
    action: Action
    target: str = ""
    # Without a time, the fault is in place before the load starts.
    at_s: Annotated[float, Meta(ge=0, le=MAX_DURATION_S)] | None = None
    delay_ms: Milliseconds = 500
    jitter_ms: Milliseconds = 0
    share: Share = 1
    kinds: tuple[PartnerFault, ...] = PARTNER_FAULTS
    calls: Annotated[int, Meta(ge=1, le=100_000)] = 10

    def __str__(self) -> str:
        return f"{self.action} {self.target}".strip() + (f" {self.calls}" if self.action == "capacity" else "")

    @property
    def needs_proxy(self) -> bool:
        return self.action in SWITCHES and self.target.startswith(STORES)

    def select(self, running: list[str]) -> list[str]:
        """The processes, of those in a stack, that this fault acts on."""
        sections = [name for name in running if name in SECTIONS]
        shards = [name for name in running if name.startswith("redis")]
        dependencies = [name for name in running if not name.startswith("api-")]
        fitting = {"flush": shards, "flaky": [name for name in running if name == "partner"], "capacity": sections}.get(
            self.action, dependencies if self.action in SWITCHES else running
        )
        if self.action == "add":
            if self.target:
                raise BadInput("`add` takes no target: it adds the next replica.")
            return []
        if not self.target and self.action in ("heal", "flush", "flaky") and fitting:
            return fitting
        chosen = {"catalog": sections, "redis": shards}.get(self.target, [self.target])
        if not chosen or not set(chosen) <= set(fitting):
            given = f"`{self.action}` does not apply to `{self.target}`" if self.target else "the target is missing"
            raise BadInput(f"{given}. Targets for `{self.action}` here: {', '.join(fitting) or 'none'}.")
        return chosen
