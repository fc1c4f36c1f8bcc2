"""One arm of an experiment as a gate benchmark. Each round starts both sides afresh, and gives each the whole load."""

import math
import sys
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random

import msgspec

from scalelab.analysis.digest import failures_in
from scalelab.analysis.figures import measure
from scalelab.analysis.resampling import CPU_TIMES
from scalelab.analysis.sequential import Round
from scalelab.analysis.verdicts import expects_failure
from scalelab.definition.claims import MIN_ANSWERED_SHARE
from scalelab.definition.experiment import Experiment
from scalelab.definition.metrics import METRICS, Figure
from scalelab.definition.workload import Load
from scalelab.errors import CannotMeasure, HarnessFailed, WrongReply
from scalelab.gate.isolation import Isolation
from scalelab.gate.revisions import Checkout
from scalelab.gate.runner import Outcome
from scalelab.gate.sides import BaseBroken, Side, SideFailed, blaming, on_both
from scalelab.hosts.linux import Placement
from scalelab.hosts.workspace import Workspace
from scalelab.load.limits import Limit
from scalelab.load.recording import Needs, StartBarrier
from scalelab.run.building import build, build_key
from scalelab.run.trial import Driver, Observation, with_retries
from scalelab.stack.code import Code
from scalelab.stack.stack import Stack, StackOptions

USUAL_METRICS = ("cpu_us_per_request", "goodput_rps", "ok_p50_ms", "ok_p95_ms", "memory_mb", "ok_share")
# Amounts per request are counted from idle to idle, which makes them exact.
WHOLE = {"whole": (-math.inf, math.inf)}
# CPU time under the load as written. One side after the other is far noisier than both at once.
SUSTAINED_CPU, SUSTAINED_CPU_TOLERANCE = "cpu_us_per_request@sustained", 0.25


class LoadBenchmark:
    def __init__(
        self,
        name: str,
        experiment: Experiment,
        sides: Mapping[str, Side],
        checkout: Checkout,
        cpu_tolerance: float | None,
        alone_because: str = "",
    ) -> None:
        self.name, self.alone_because, self.notes = name, alone_because, list[str]()
        self.failures: dict[str, Counter[tuple[str, str, int | None]]] = {side: Counter() for side in sides}
        self._sides, self._checkout, self._needs = sides, checkout, Needs()
        self._isolation: Isolation | None = None
        self._built: set[str] = set()
        self._rounds = 0
        arm = sides["head"].arm
        self._load = arm.load
        self._may_fail = bool(arm.faults) or expects_failure(arm.name, experiment.claims)
        metrics = [*USUAL_METRICS, *(["db_queries_per_request"] if "postgres" in arm.dependencies else [])]
        self.tolerances: dict[str, float | None] = dict.fromkeys(metrics)
        self.tolerances |= {metric: percent / 100 for metric, percent in experiment.tolerance_percent.items()}
        self.tolerances |= {key: cpu_tolerance for key in self.tolerances if cpu_tolerance and key in CPU_TIMES}
        figures = [Figure(key, "whole" if key.endswith("per_request") else None) for key in self.tolerances]
        self._figures = (*figures, Figure("answered_share"))
        # A load with a timeline means something only as a whole.
        self._steady = not arm.load.stages and all(fault.at_s is None for fault in arm.faults)
        if self._steady:
            self.tolerances[SUSTAINED_CPU] = max(SUSTAINED_CPU_TOLERANCE, self.tolerances["cpu_us_per_request"] or 0)

    def prepare(self, workspace: Workspace, logs: Path, until: float) -> None:
        """Build a user's service, and start each side by itself to see whose files it opens."""
        self._until = until
        if not all(side.arm.service for side in self._sides.values()):
            return
        roots = {name: one.revision.root_for(build_key(one.arm, one.folder)) for name, one in self._sides.items()}
        isolation = self._isolation = Isolation(self._checkout, roots, workspace.new_folder())
        if self.alone_because:
            return
        with isolation.watching_checkout():
            for name in self._sides:
                with blaming(name), self._mending(name):
                    self._build(name, workspace, logs)
            for name in self._sides:
                with blaming(name), self._mending(name):
                    self._start_by_itself(name, workspace, logs, tries=2 if name == "base" else 1)
        if self._checkout.changed and not isolation.opened_a_changed_file:
            self.notes.append("neither its build nor its start opened a file that the change alters")

    def run_round(self, workspace: Workspace, number: int, logs: Path) -> Round | Limit:
        """A limit of the harness says nothing about either side."""
        first = self._isolation.watching_checkout() if self._isolation and not self._rounds else nullcontext()
        with first, ExitStack() as cleanup:

            def start(name: str) -> Driver:
                with blaming(name):
                    return self._drive(name, cleanup.enter_context(self._stack(name, workspace, number, logs)))

            drivers = on_both({name: partial(start, name) for name in Random(number).sample(list(self._sides), 2)})
            sustained: dict[str, Observation] = {}
            for name, driver in drivers.items():
                with self._mending(name):
                    sustained[name] = self._observe(name, driver, self._load, number)
                if limit := sustained[name].limit:
                    return limit
            figures = {name: self._figures_in(name, seen) for name, seen in sustained.items()}
            self._check_answered(figures)
            for name, cpu_times in self._cpu_times_at_once(drivers, number).items() if self._steady else ():
                figures[name] |= {SUSTAINED_CPU: figures[name]["cpu_us_per_request"], **cpu_times}
        self._rounds += 1
        base, head = (self._count(name, sustained[name]) for name in ("base", "head"))
        return Round(figures["base"], figures["head"], (base, head))

    def check_alone(self, workspace: Workspace, logs: Path) -> Outcome:
        """With no base to compare with, the change must at least answer its load."""

        def observe() -> Observation:
            with self._stack("head", workspace, 1, logs) as stack:
                return self._observe("head", self._drive("head", stack), self._load, 1)

        with blaming("head"):
            self._build("head", workspace, logs)
            seen = with_retries(observe)
        if seen.limit:
            return Outcome("invalid", seen.limit.reason)
        self._count("head", seen)
        share = self._figures_in("head", seen).get("answered_share", 0)
        reason = f"the change was checked alone, and answered {share:.1%} of its requests"
        if not share:
            return Outcome("invalid", reason)
        return Outcome("measured" if share >= MIN_ANSWERED_SHARE or self._may_fail else "inconclusive", reason)

    def _cpu_times_at_once(self, drivers: Mapping[str, Driver], seed: int) -> dict[str, dict[str, float]]:
        """On one core at once, the kernel switches sides every few milliseconds, which cancels the most noise.

        Each side is then in the other's way, so nothing else is taken from this, and no limit of the harness matters.
        """
        half = msgspec.structs.replace(self._load, duration_s=self._load.measured_s / 2, warmup_s=0)
        barrier = StartBarrier(len(drivers))

        def cpu_times(name: str) -> dict[str, float]:
            figures = self._figures_in(name, self._observe(name, drivers[name], half, seed, barrier))
            return {key: value for key, value in figures.items() if METRICS[key].unit == "us"}

        return on_both({name: partial(cpu_times, name) for name in drivers})

    def _check_answered(self, figures: Mapping[str, Mapping[str, float]]) -> None:
        for name in ("base", "head"):
            with blaming(name), self._mending(name):
                if not figures[name].get("ok_share") and (name == "head" or not self._rounds):
                    raise WrongReply("no request of the load was ok")
                if "cpu_us_per_request" not in figures[name]:
                    raise WrongReply("no request of the load got a reply")

    @contextmanager
    def _mending(self, name: str) -> Iterator[None]:
        """A base that has never worked may be what the change mends."""
        try:
            yield
        except (CannotMeasure, SideFailed) as failure:
            error = failure.error if isinstance(failure, SideFailed) else failure
            if name != "base" or self._rounds or isinstance(error, HarnessFailed):
                raise
            raise BaseBroken(error) from None

    def _build(self, name: str, workspace: Workspace, logs: Path) -> None:
        side = self._sides[name]
        if self._isolation and name not in self._built and build_key(side.arm, side.folder):
            self._built.add(name)
            with self._isolation.building(name):
                build(workspace, side.arm, self._code(name), logs / name)

    def _start_by_itself(self, name: str, workspace: Workspace, logs: Path, tries: int) -> None:
        """A base is called broken only if it fails twice, since the change is then not compared with it."""
        assert self._isolation
        try:
            with self._isolation.starting(name), self._stack(name, workspace, 0, logs) as stack:
                self._drive(name, stack)
                if name == "base":
                    self._isolation.check_programs(one for each in stack.having("replica") for one in each.family())
        except CannotMeasure as error:
            if tries == 1:
                raise
            print(f"Trying the {name} again: {error.reason}", file=sys.stderr)
            self._start_by_itself(name, workspace, logs, tries - 1)

    def _code(self, name: str) -> Code:
        side = self._sides[name]
        return self._isolation.code(name, side.folder) if self._isolation else side.revision.code

    def _stack(self, name: str, workspace: Workspace, number: int, logs: Path) -> Stack:
        arm, code = self._sides[name].arm, self._code(name)
        # Both sides get the same hash seed, and each round another.
        code = replace(code, env=code.env | {"PYTHONHASHSEED": str(number)})
        placement = Placement.pinned(arm.settings.stack.service_cores)
        return Stack(workspace, arm, StackOptions(logs / name, code, placement, seed=number))

    def _drive(self, name: str, stack: Stack) -> Driver:
        # A change that never answers must be found out before the budget ends.
        patience_s = (self._until - time.monotonic()) / 2 if name == "head" else math.inf
        return Driver(stack, needs=self._needs, max_patience_s=patience_s)

    def _observe(
        self, name: str, driver: Driver, load: Load, seed: int, barrier: StartBarrier | None = None
    ) -> Observation:
        arm = replace(self._sides[name].arm, load=load, figures=self._figures)
        with blaming(name):
            return driver.observe(arm, seed, barrier, settle=True)

    def _figures_in(self, name: str, seen: Observation) -> dict[str, float]:
        with blaming(name):
            measured = measure(seen.evidence, self._figures, WHOLE)
            for key, reason in measured.missing.items():
                raise HarnessFailed(f"{key.removesuffix('@whole')} is missing: {reason}")
        return {key.removesuffix("@whole"): value for key, value in measured.values.items()}

    def _count(self, name: str, seen: Observation) -> int:
        """Note its failures, and return how many requests it was offered."""
        self.failures[name].update(
            {(one.request, one.outcome, one.status): one.count for one in failures_in(seen.evidence)}
        )
        return int(measure(seen.evidence, [Figure("requests")], {}).values["requests"])
