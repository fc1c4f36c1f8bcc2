"""Entrants take shuffled turns, so that a slow spell of the machine falls on all of them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from statistics import median
from typing import Any

from scalelab.analysis.figures import measure
from scalelab.definition.experiment import Arm
from scalelab.definition.metrics import Figure
from scalelab.definition.settings import resolve
from scalelab.definition.workload import Load
from scalelab.errors import CannotMeasure
from scalelab.hosts.linux import Placement
from scalelab.hosts.workspace import Workspace
from scalelab.run.trial import Driver, with_retries
from scalelab.stack.revision import Revision
from scalelab.stack.stack import Stack, StackOptions

Figures = dict[str, float]
FIGURES = tuple(map(Figure, ("goodput_rps", "ok_share", "ok_p99_ms", "stack_cpu_us_per_request", "memory_mb")))
CATALOG = Load(path="/api/products", expect_text="Description for product 50", users=50, duration_s=2, warmup_s=0.2)


def lab(load: Load, **settings: Any) -> Arm:
    return Arm("lab", resolve({"preset": "protected", "replicas": 1, **settings}), load)


class LibrariesAlone(Revision):
    """Its replicas run peers/libraries_alone.py."""

    def module(self, name: str, *arguments: str) -> list[str]:
        if name != "scalelab_service.serve":
            return super().module(name, *arguments)
        return [str(self.python), "-P", str(Path(__file__).parent / "peers/libraries_alone.py"), *arguments]


@dataclass(frozen=True)
class Entrant:
    stack: Stack
    driver: Driver

    def turn(self, load: Load | None = None, *more: str, flat_out: bool = False) -> Figures:
        """With `flat_out` the generator is what is measured. Where it sets the pace, a rate is a lower bound."""
        arm = replace(self.stack.arm, load=load or self.stack.arm.load, figures=(*FIGURES, *map(Figure, more)))
        seen = with_retries(lambda: self.driver.observe(arm, seed=1))
        if seen.limit and not (flat_out or seen.limit.kind == "capacity"):
            raise CannotMeasure(f"{arm.load.path}: {seen.limit.reason}.")
        figures = measure(seen.evidence, arm.figures, {}).values
        if figures["ok_share"] < 0.99:
            raise CannotMeasure(f"Only {figures['ok_share']:.1%} of {arm.load.path} was ok: {self.stack.options.logs}")
        return figures | {"send_lag_p99_ms": seen.send_lag_p99_ms}


@contextmanager
def entrant(
    workspace: Workspace, arm: Arm, logs: Path, *, pinned: bool, revision: Revision | None = None
) -> Iterator[Entrant]:
    placement = Placement.pinned(1) if pinned else Placement()
    with Stack(workspace, arm, StackOptions(logs, revision or Revision(), placement)) as stack:
        yield Entrant(stack, Driver(stack))


def medians(turns: Mapping[str, Callable[[], Figures]], rounds: int) -> dict[str, Figures]:
    taken: dict[str, list[Figures]] = {name: [] for name in turns}
    for number in range(rounds):
        for name in Random(number).sample(list(turns), len(turns)):
            taken[name].append(turns[name]())
    return {name: {key: median(one[key] for one in found) for key in found[0]} for name, found in taken.items()}
