"""One arm of an experiment as a gate benchmark. Each round starts both sides afresh, and gives each the whole load."""

import math
import re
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
from scalelab.analysis.sequential import Round
from scalelab.definition.claims import MIN_ANSWERED_SHARE
from scalelab.definition.experiment import Experiment
from scalelab.errors import CannotMeasure, HarnessFailed, WrongReply
from scalelab.gate.criteria import Criteria
from scalelab.gate.isolation import Isolation
from scalelab.gate.revisions import Checkout
from scalelab.gate.runner import Outcome
from scalelab.gate.sides import BaseBroken, BrokenInvariant, Side, SideFailed, blaming, on_both
from scalelab.hosts.linux import Placement
from scalelab.hosts.workspace import Workspace
from scalelab.load.generator import Needs, StartBarrier
from scalelab.load.limits import Limit
from scalelab.results import histories
from scalelab.results.format import Failure, Trial, tally
from scalelab.run.building import build, build_key
from scalelab.run.trial import Driver, Observation, with_retries
from scalelab.stack.revision import Revision
from scalelab.stack.stack import Stack, StackOptions

CPU = "cpu_us_per_request"
# CPU time under the load as written. One side after the other is far noisier than both at once.
SUSTAINED_CPU, SUSTAINED_CPU_TOLERANCE = f"{CPU}@sustained", 0.25
# How runtimes and shells say that something is not installed.
NOT_INSTALLED = re.compile(r"No module named|ImportError|Cannot find (module|package)|LoadError|not found|No such file")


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
        self.failures: dict[str, Counter[Failure]] = {side: Counter() for side in sides}
        self._criteria = Criteria(experiment, [side.arm for side in sides.values()], cpu_tolerance)
        self.tolerances, self.declared = self._criteria.tolerances, self._criteria.declared
        self._sides, self._checkout, self._needs = sides, checkout, Needs()
        self._isolation: Isolation | None = None
        self._built: set[str] = set()
        self._rounds = 0
        self._broken_invariants: dict[str, dict[str, str]] = {"base": {}, "head": {}}
        self._base_may_lack_packages = False
        self._run_together = True
        arm = sides["head"].arm
        self._load = arm.load
        # A load with a timeline means something only as a whole.
        if not arm.load.stages and all(fault.at_s is None for fault in arm.faults):
            self.tolerances[SUSTAINED_CPU] = max(SUSTAINED_CPU_TOLERANCE, self.tolerances[CPU] or 0)

    def prepare(self, workspace: Workspace, logs: Path, until: float) -> None:
        """Build a user's service, and start each side by itself to see whose files it opens."""
        self._workspace, self._logs, self._until = workspace, logs, until
        if not all(side.arm.own for side in self._sides.values()):
            return
        roots = {name: one.copy.root_for(build_key(one.arm, one.folder)) for name, one in self._sides.items()}
        isolation = self._isolation = Isolation(self._checkout, roots, workspace.new_folder())
        if self.alone_because:
            return
        with isolation.watching_checkout():
            for step in (self._build, self._start_by_itself):
                for name in self._sides:
                    with blaming(name), self._mending(name):
                        step(name)
        isolation.check_programs()
        if self._checkout.changed and not isolation.opened_a_changed_file:
            self.notes.append("neither its build nor its start opened a file that the change alters")

    def run_round(self, workspace: Workspace, number: int, logs: Path) -> Round | Limit:
        """A limit of the harness says nothing about either side."""
        order = Random(number).sample(list(self._sides), 2)
        first = self._isolation.watching_checkout() if self._isolation and not self._rounds else nullcontext()
        with first, ExitStack() as cleanup:
            drivers = self._start_together(order, number, cleanup)
            sustained: dict[str, Observation] = {}
            for name in order:
                with blaming(name), self._mending(name), ExitStack() as own_cleanup:
                    driver = drivers.get(name) or self._start(name, number, own_cleanup)
                    sustained[name] = self._observe(name, driver, number)
                if limit := sustained[name].limit:
                    return limit
            figures = {name: self._values(name, sustained[name]) for name in self._sides}
            self._check_invariants()
            if SUSTAINED_CPU in self.tolerances:
                for name, cpu_times in self._cpu_times_at_once(drivers, number).items():
                    figures[name] |= {SUSTAINED_CPU: figures[name][CPU], **cpu_times}
        self._rounds += 1
        base, head = (self._count(name, sustained[name]) for name in ("base", "head"))
        return Round(figures["base"], figures["head"], (base, head))

    def check_alone(self, workspace: Workspace, logs: Path) -> Outcome:
        """With no base to compare with, the change must at least answer its load, and keep its invariants."""

        def observe() -> Observation:
            with ExitStack() as cleanup:
                return self._observe("head", self._start("head", 1, cleanup), 1)

        with blaming("head"):
            self._build("head")
            seen = with_retries(observe)
            share = self._criteria.values_in(seen.evidence).get("answered_share", 0)
        self._check_invariants()
        if seen.limit:
            return Outcome("invalid", seen.limit.reason)
        self._count("head", seen)
        reason = f"the change was checked alone, and answered {share:.1%} of its requests"
        if not share:
            return Outcome("invalid", reason)
        if self._base_may_lack_packages:
            remedy = "The base may only lack its packages here. Let `service.build` install each side's own"
            return Outcome("inconclusive", f"{reason}. {remedy}")
        return Outcome("measured" if share >= MIN_ANSWERED_SHARE or self._criteria.may_fail else "inconclusive", reason)

    def _start_together(self, order: list[str], number: int, cleanup: ExitStack) -> dict[str, Driver]:
        """Empty if they cannot run side by side, as when the service also listens on a fixed port."""
        if not self._run_together:
            return {}
        with ExitStack() as attempt:
            try:
                drivers = on_both({name: partial(self._start, name, number, attempt) for name in order})
            except SideFailed as failure:
                # Each has been started by itself already, unless they are the lab's.
                if self._rounds or not self._isolation or isinstance(failure.error, HarnessFailed):
                    raise
                self._run_together = False
                self.tolerances.pop(SUSTAINED_CPU, None)
                self.notes.append("the sides could not run together, so they took turns, and CPU time is noisier")
                return {}
            cleanup.enter_context(attempt.pop_all())
        return drivers

    def _cpu_times_at_once(self, drivers: Mapping[str, Driver], seed: int) -> dict[str, dict[str, float]]:
        """On one core at once, the kernel switches sides every few milliseconds, which cancels the most noise.

        Each side is then in the other's way, so nothing else is taken from this, and no limit of the harness matters.
        """
        half = msgspec.structs.replace(self._load, duration_s=self._load.measured_s / 2, warmup_s=0)
        barrier, figures = StartBarrier(len(drivers)), self._criteria.cpu_figures

        def cpu_times(name: str) -> dict[str, float]:
            arm = replace(self._sides[name].arm, load=half, figures=figures)
            with blaming(name):
                return self._criteria.values_in(
                    drivers[name].observe(arm, seed, barrier, settle=True).evidence, figures
                )

        return on_both({name: partial(cpu_times, name) for name in drivers})

    def _values(self, name: str, seen: Observation) -> dict[str, float]:
        with blaming(name):
            values = self._criteria.values_in(seen.evidence)
            with self._mending(name):
                if CPU not in values or not (values.get("ok_share") or (name == "base" and self._rounds)):
                    raise WrongReply("no request of the load was ok")
        return values

    def _check_invariants(self) -> None:
        """The change may not break one that the base has kept."""
        for claim, example in self._broken_invariants["head"].items():
            if claim not in self._broken_invariants["base"]:
                raise SideFailed("head", BrokenInvariant(f'it breaks the claim "{claim}"', example))

    @contextmanager
    def _mending(self, name: str) -> Iterator[None]:
        """A base that has never worked may be what the change mends."""
        try:
            yield
        except (CannotMeasure, SideFailed) as failure:
            error = failure.error if isinstance(failure, SideFailed) else failure
            if name != "base" or self._rounds or isinstance(error, HarnessFailed):
                raise
            shares_packages = self._checkout.changes_packages and name not in self._built
            not_installed = not isinstance(error, WrongReply) and NOT_INSTALLED.search(error.detail)
            self._base_may_lack_packages = bool(shares_packages or not_installed)
            raise BaseBroken(error) from None

    def _build(self, name: str) -> None:
        side = self._sides[name]
        if self._isolation and name not in self._built and build_key(side.arm, side.folder):
            self._built.add(name)
            with self._isolation.building(name):
                build(self._workspace, side.arm, self._revision(name), self._logs / name)

    def _start_by_itself(self, name: str, *, again: bool = False) -> None:
        """A base is called broken only if it fails twice, since the change is then not compared with it."""
        assert self._isolation
        try:
            with self._isolation.starting(name), self._stack(name, 0) as stack:
                self._drive(name, stack)
                self._isolation.note_programs(name, stack.having("replica", "worker"))
        except CannotMeasure as error:
            if again or name != "base":
                raise
            print(f"Trying the base again: {error.reason}", file=sys.stderr)
            self._start_by_itself(name, again=True)

    def _revision(self, name: str) -> Revision:
        side = self._sides[name]
        return self._isolation.revision(name, side.folder) if self._isolation else side.copy.revision

    def _stack(self, name: str, number: int) -> Stack:
        arm, revision = self._sides[name].arm, self._revision(name)
        # Both sides get the same hash seed, and each round another.
        revision = replace(revision, env=revision.env | {"PYTHONHASHSEED": str(number)})
        placement = Placement.pinned(arm.settings.stack.service_cores)
        return Stack(self._workspace, arm, StackOptions(self._logs / name, revision, placement, seed=number))

    def _start(self, name: str, number: int, cleanup: ExitStack) -> Driver:
        with blaming(name):
            return self._drive(name, cleanup.enter_context(self._stack(name, number)))

    def _drive(self, name: str, stack: Stack) -> Driver:
        # A change that never answers must be found out before the budget ends.
        patience_s = (self._until - time.monotonic()) / 2 if name == "head" else math.inf
        return Driver(stack, needs=self._needs, max_patience_s=patience_s)

    def _observe(self, name: str, driver: Driver, seed: int) -> Observation:
        seen = driver.observe(replace(self._sides[name].arm, figures=self._criteria.figures), seed, settle=True)
        trial = Trial(arm=name, round=self._rounds + 1, seed=seed, invalid=seen.limit.reason if seen.limit else None)
        histories.save(self._logs / name, seen.evidence, trial)
        self._broken_invariants[name] |= self._criteria.broken_in(seen.evidence)
        return seen

    def _count(self, name: str, seen: Observation) -> int:
        """Note its failures, and return how many requests it was offered."""
        self.failures[name] += tally(failures_in(seen.evidence))
        return int(seen.evidence.history.measured(self._load.measured_s).sum())
