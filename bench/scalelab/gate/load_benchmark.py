"""One arm of an experiment as a gate benchmark: each round starts both sides afresh, and they take shuffled turns."""

import math
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from statistics import fmean

import msgspec

from scalelab.analysis.figures import measure
from scalelab.analysis.resampling import CPU_TIMES
from scalelab.analysis.sequential import Round
from scalelab.definition.experiment import Arm, Experiment
from scalelab.definition.metrics import METRICS, Figure
from scalelab.definition.workload import Load
from scalelab.errors import CannotMeasure
from scalelab.run.rounds import build
from scalelab.run.trial import Driver
from scalelab.stack.code import Code
from scalelab.stack.linux import Placement
from scalelab.stack.stack import Stack, StackOptions
from scalelab.stack.workspace import Workspace

USUAL_METRICS = ("cpu_us_per_request", "goodput_rps", "ok_p95_ms", "memory_mb", "ok_share")
# The machine's speed drifts within seconds, so many short turns cancel it better than a few long ones.
TURNS, TURN_S = 5, 0.25
# Amounts a request are counted from idle to idle, which makes them exact.
WHOLE = {"whole": (-math.inf, math.inf)}


class SideFailed(Exception):
    def __init__(self, side: str, error: CannotMeasure) -> None:
        self.side, self.error = side, error


@contextmanager
def blaming(side: str) -> Iterator[None]:
    try:
        yield
    except CannotMeasure as error:
        raise SideFailed(side, error) from None


@dataclass(frozen=True)
class Side:
    arm: Arm
    code: Code


class LoadBenchmark:
    def __init__(self, name: str, experiment: Experiment, sides: Mapping[str, Side], cpu_tolerance: float | None):
        self.name, self._sides = name, sides
        self._built: set[str] = set()
        arm = sides["base"].arm
        metrics = [*USUAL_METRICS, *(["db_queries_per_request"] if "postgres" in arm.dependencies else [])]
        self.tolerances = {metric: METRICS[metric].tolerance for metric in metrics}
        self.tolerances |= {metric: percent / 100 for metric, percent in experiment.tolerance_percent.items()}
        self.tolerances |= {key: cpu_tolerance for key in self.tolerances if cpu_tolerance and key in CPU_TIMES}
        self._figures = tuple(Figure(key, "whole" if key.endswith("per_request") else None) for key in self.tolerances)
        # A load with a timeline, or one that builds a queue, means something only as a whole.
        steady = not arm.load.stages and all(fault.at_s is None for fault in arm.faults)
        self._in_turns = steady and experiment.timing == "cpu"

    def play(self, workspace: Workspace, number: int, logs: Path) -> Round | None:
        """None if the generator fell behind, which says nothing about either side."""
        random, load = Random(number), self._sides["base"].arm.load
        edit = msgspec.structs.replace
        turn = edit(load, duration_s=TURN_S, warmup_s=0) if self._in_turns else load
        seen: dict[str, list[dict[str, float]]] = {side: [] for side in self._sides}
        with ExitStack() as cleanup:
            drivers = self._start(workspace, number, logs, random, cleanup)
            if self._in_turns and load.warmup_s:
                self._warm_up(drivers, edit(turn, duration_s=load.warmup_s), number)
            for index in range(TURNS if self._in_turns else 1):
                for side in random.sample(list(drivers), 2):
                    with blaming(side):
                        arm = replace(self._sides[side].arm, load=turn, figures=self._figures)
                        observation = drivers[side].observe(arm, number * TURNS + index)
                    if observation.fell_behind:
                        return None
                    values = measure(observation.evidence, self._figures, WHOLE)
                    seen[side].append({key.removesuffix("@whole"): value for key, value in values.items()})
        return Round(**{side: _mean(turns) for side, turns in seen.items()})

    def _warm_up(self, drivers: Mapping[str, Driver], load: Load, seed: int) -> None:
        for side, driver in drivers.items():
            with blaming(side):
                driver.observe(replace(self._sides[side].arm, load=load, figures=()), seed)

    def _start(
        self, workspace: Workspace, number: int, logs: Path, random: Random, cleanup: ExitStack
    ) -> dict[str, Driver]:
        def start(name: str) -> Driver:
            side = self._sides[name]
            # Both sides get the same hash seed, and each round another.
            code = replace(side.code, env=side.code.env | {"PYTHONHASHSEED": str(number)})
            placement = Placement.pinned(side.arm.settings.stack.service_cores)
            with blaming(name):
                if name not in self._built and code.folder:
                    self._built.add(name)
                    build(workspace, side.arm, code.folder, logs / name)
                options = StackOptions(logs / name, code, placement, seed=number)
                return Driver(cleanup.enter_context(Stack(workspace, side.arm, options)))

        names = random.sample(list(self._sides), 2)
        with ThreadPoolExecutor() as pool:
            starts = {name: pool.submit(start, name) for name in names}
        # If both sides fail, the fault is not the change's.
        starts["base"].result()
        return {name: started.result() for name, started in starts.items()}


def _mean(turns: list[dict[str, float]]) -> dict[str, float]:
    keys = dict.fromkeys(key for turn in turns for key in turn)
    return {key: fmean(turn[key] for turn in turns if key in turn) for key in keys}
