"""The lab, which the harness finds through one entry point. An experiment with no [service] runs its system.

This is imported for every command, so it imports its types only for the type checker.
"""

import functools
from importlib import metadata
from typing import TYPE_CHECKING, Protocol

from scalelab.errors import CannotMeasure

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from pathlib import Path

    import msgspec

    from scalelab.analysis.examples import Example
    from scalelab.analysis.figures import View
    from scalelab.definition.experiment import Arm
    from scalelab.definition.faults import Target
    from scalelab.definition.metrics import Metric
    from scalelab.definition.settings import Settings
    from scalelab.gate.revisions import ScratchCopy
    from scalelab.gate.runner import Benchmark
    from scalelab.hosts.workspace import Workspace
    from scalelab.live.view import Snapshot
    from scalelab.monitoring.dashboard import Panel
    from scalelab.report.progress import Progress
    from scalelab.results.format import Trials
    from scalelab.stack.revision import Revision
    from scalelab.stack.stack import Stack
    from scalelab.stack.system import System

ENTRY_POINTS = "scalelab.lab"


class Checkers(Protocol):
    """By metric: how to compute it, and how to find one case of what it counts."""

    MEASURES: Mapping[str, Callable[[View], float | None]]
    EXAMPLES: Mapping[str, Callable[[View], Example | None]]


class Repository(Protocol):
    """A copy of the lab's own repository, as the gate uses it."""

    def holds_lab(self, root: Path) -> bool: ...

    def revision_in(self, root: Path, workspace: Workspace, logs: Path) -> Revision: ...

    def experiments_in(self, root: Path, *, gated_unasked: bool) -> dict[str, Path]: ...

    def microbenchmarks(self, base: ScratchCopy, head: ScratchCopy, cpu_tolerance: float | None) -> Benchmark: ...


class Microbenchmarks(Protocol):
    NAME: str
    EXPECTED_S: float

    def run(self, workspace: Workspace, testbed: str, run_folder: Path, progress: Progress) -> Trials: ...


class Monitoring(Protocol):
    RULES: Path
    ROWS: Mapping[str, Sequence[Panel]]

    def snapshot(self, prometheus_port: int) -> Snapshot: ...


class Lab(Protocol):
    # With an order.txt that lists them.
    experiments: Path
    # For `capacity` and `load`, where the user names none.
    default_experiment: str
    default_path: str
    # The lab's Python packages, and the libraries whose versions its results name.
    packages: Sequence[str]
    libraries: Sequence[str]
    metrics: Mapping[str, Metric]
    # Each part of its settings with the `protected` preset's values, and the part that one replica may differ in.
    settings: Mapping[type[msgspec.Struct], Mapping[str, object]]
    replica_settings: type[msgspec.Struct]
    # Changing these in a live lab would mean losing the data.
    fixed_settings: Sequence[str]

    def check(self, settings: Settings) -> None:
        """Raise BadInput if they do not go together."""

    def targets(self, arm: Arm, *, everything: bool = False) -> list[Target]:
        """What runs besides the replicas: all that the arm's load can reach, or everything."""

    def theory_rps(self, arm: Arm) -> float | None: ...

    def system(self, stack: Stack) -> System: ...

    def checkers(self) -> Checkers: ...

    def repository(self) -> Repository: ...

    def microbenchmarks(self) -> Microbenchmarks: ...

    def monitoring(self) -> Monitoring: ...


@functools.cache
def lab() -> Lab:
    for entry_point in metadata.entry_points(group=ENTRY_POINTS):
        found: Lab = entry_point.load()
        return found
    raise CannotMeasure("scalelab is not wholly installed. Install it again with pip, or run: make setup")
