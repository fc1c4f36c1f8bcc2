"""One arm of an experiment as a gate benchmark: each round starts both sides afresh, and they take shuffled turns."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from random import Random

import msgspec
import numpy as np

from scalelab.analysis.evidence import Evidence
from scalelab.analysis.figures import measure
from scalelab.analysis.history import History
from scalelab.analysis.resampling import CPU_TIMES
from scalelab.analysis.sequential import Round
from scalelab.definition.experiment import Arm, Experiment
from scalelab.definition.metrics import METRICS, Figure
from scalelab.definition.workload import Load
from scalelab.gate import turns
from scalelab.gate.sides import blaming, on_both
from scalelab.hosts.linux import Placement
from scalelab.hosts.workspace import Workspace
from scalelab.load.recording import StartBarrier
from scalelab.run.rounds import build
from scalelab.run.trial import Driver, Observation
from scalelab.stack.code import Code
from scalelab.stack.stack import Stack, StackOptions

USUAL_METRICS = ("cpu_us_per_request", "goodput_rps", "ok_p95_ms", "memory_mb", "ok_share")
SHORTEST_WARM_UP_S = 0.2
# Amounts a request are counted from idle to idle, which makes them exact.
WHOLE = {"whole": (-math.inf, math.inf)}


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
        timeless = not arm.load.stages and all(fault.at_s is None for fault in arm.faults)
        self._steady = timeless and experiment.timing == "cpu"

    def play(self, workspace: Workspace, number: int, logs: Path) -> Round | None:
        """None if the generator fell behind, which says nothing about either side."""
        random, load = Random(number), self._sides["base"].arm.load
        with ExitStack() as cleanup:
            drivers = self._start(workspace, number, logs, random, cleanup)
            if self._steady:
                return self._play_steady(drivers, load, number, random)
            seen = {side: self._observe(side, driver, load, number) for side, driver in drivers.items()}
        if any(observation.fell_behind for observation in seen.values()):
            return None
        return Round(**{side: self._figures_in(observation.evidence) for side, observation in seen.items()})

    def _play_steady(self, drivers: Mapping[str, Driver], load: Load, seed: int, random: Random) -> Round | None:
        """Half the time at once, and half in turns.

        On one core at once, the kernel switches sides every few milliseconds, which cancels the most noise from CPU
        time. But each side is then in the other's way, so goodput and latency are taken from the turns.
        """
        half = msgspec.structs.replace(load, duration_s=load.measured_s / 2, warmup_s=0)
        warm_up = msgspec.structs.replace(half, duration_s=max(load.warmup_s, SHORTEST_WARM_UP_S))
        self._together(drivers, [warm_up, warm_up], seed)
        at_once = self._together(drivers, [half, half], seed)
        latency_s = max(_typical_latency_s(one.evidence.history) for one in at_once.values())
        in_turns = self._together(drivers, turns.alternate(half, latency_s, random), seed)
        if any(observation.fell_behind for observation in (*at_once.values(), *in_turns.values())):
            return None

        def figures_of(side: str) -> dict[str, float]:
            shared, alone = self._figures_in(at_once[side].evidence), in_turns[side].evidence
            cpu = {key: value for key, value in shared.items() if METRICS[key].unit == "us"}
            return self._figures_in(alone) | {"goodput_rps": turns.goodput_rps(alone.load, alone.history)} | cpu

        return Round(figures_of("base"), figures_of("head"))

    def _observe(self, side: str, driver: Driver, load: Load, seed: int, barrier: StartBarrier | None = None) -> Observation:
        with blaming(side):
            return driver.observe(replace(self._sides[side].arm, load=load, figures=self._figures), seed, barrier)

    def _together(self, drivers: Mapping[str, Driver], loads: Sequence[Load], seed: int) -> dict[str, Observation]:
        barrier = StartBarrier(len(drivers))
        jobs = zip(drivers.items(), loads, strict=True)
        return on_both({side: partial(self._observe, side, one, load, seed, barrier) for (side, one), load in jobs})

    def _figures_in(self, evidence: Evidence) -> dict[str, float]:
        return {key.removesuffix("@whole"): one for key, one in measure(evidence, self._figures, WHOLE).items()}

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

        return on_both({name: partial(start, name) for name in random.sample(list(self._sides), 2)})


def _typical_latency_s(history: History) -> float:
    latencies_ms = history.latency_ms(history.ended("answered"))
    return float(np.median(latencies_ms)) / 1000 if len(latencies_ms) else 0.01
