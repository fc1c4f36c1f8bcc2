"""The microbenchmarks as one gate benchmark: each round is one pyperf process a side, on the base's cases."""

from collections.abc import Mapping
from pathlib import Path
from random import Random

from scalelab.analysis.sequential import Round
from scalelab.gate.load_benchmark import blaming
from scalelab.micro.session import NAME, Session
from scalelab.stack.code import Code
from scalelab.stack.workspace import Workspace


class MicroBenchmark:
    name = NAME

    def __init__(self, cases: Path, codes: Mapping[str, Code], cpu_tolerance: float | None) -> None:
        self._cases, self._codes, self._cpu_tolerance = cases, codes, cpu_tolerance
        # Known once the base's cases have run.
        self.tolerances: dict[str, float] = {}

    def play(self, workspace: Workspace, number: int, logs: Path) -> Round | None:
        figures = {}
        for side in Random(number).sample(list(self._codes), 2):
            with blaming(side), Session(workspace, self._codes[side], logs / side) as session:
                timings = session.time_once(self._cases, number, arms=["after"])
            figures[side] = {timing.figure: timing.call_us for timing in timings}
            if side == "base":
                self.tolerances = {timing.figure: self._cpu_tolerance or timing.tolerance for timing in timings}
        return Round(**figures)
