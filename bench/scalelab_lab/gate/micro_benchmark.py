"""The microbenchmarks as one gate benchmark: each round is one pyperf process a side, on the base's cases."""

import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from random import Random

from scalelab.analysis.causes import Explanation
from scalelab.analysis.sequential import Criterion, Round
from scalelab.definition.metrics import metric_of
from scalelab.gate.runner import Outcome
from scalelab.hosts.workspace import Workspace
from scalelab.results.format import Failure
from scalelab.run.together import blaming, on_both
from scalelab.stack.revision import Revision
from scalelab_lab.micro.session import NAME, Session, Timing


class MicroBenchmark:
    name, alone_because, building_s = NAME, "", 0.0

    def __init__(self, cases: Path, revisions: Mapping[str, Revision], cpu_tolerance: float | None) -> None:
        self._cases, self._revisions, self._cpu_tolerance = cases, revisions, cpu_tolerance
        # Known once the base's cases have run.
        self.criteria: dict[str, Criterion] = {}
        self.notes: list[str] = []
        self.failures: dict[str, Counter[Failure]] = {}

    def prepare(self, workspace: Workspace, logs: Path, until: float) -> None:
        """There is nothing to build."""

    def check_alone(self, workspace: Workspace, logs: Path) -> Outcome:
        return Outcome("invalid", "the microbenchmarks need a base")

    def explain(self, workspace: Workspace, logs: Path, requests: Sequence[str], *, counts_waits: bool) -> Explanation:
        """A case's name says where."""
        return Explanation()

    def run_round(self, workspace: Workspace, number: int, logs: Path, turns: Collection[str]) -> Round:
        """Both sides run at once on one core, so that the machine's changes of speed fall on both."""
        with ExitStack() as cleanup:

            def start(side: str) -> Session:
                with blaming(side):
                    return cleanup.enter_context(Session(workspace, self._revisions[side], logs / side))

            def time_once(side: str) -> list[Timing]:
                with blaming(side):
                    return sessions[side].time_once(self._cases, number, ["after"], barriers[side])

            order = Random(number).sample(list(self._revisions), 2)
            pipes = [workspace.new_folder() / side for side in order]
            for pipe in pipes:
                os.mkfifo(pipe)
            barriers = dict(zip(order, (pipes, pipes[::-1]), strict=True))
            sessions = on_both({side: partial(start, side) for side in order})
            timings = on_both({side: partial(time_once, side) for side in order})
        for one in timings["base"]:
            self.criteria[one.figure] = Criterion(metric_of(one.figure), self._cpu_tolerance or one.tolerance)
        base, head = ({one.figure: one.call_us for one in timings[side]} for side in ("base", "head"))
        return Round(base, head)
