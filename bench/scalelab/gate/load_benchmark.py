"""One arm of an experiment as a gate benchmark. Each round starts both sides afresh, and gives them their turns."""

import math
import re
import sys
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random

from scalelab.analysis import equal_speed
from scalelab.analysis.causes import Explanation
from scalelab.analysis.digest import failures_in
from scalelab.analysis.figures import measure
from scalelab.analysis.sequential import SUSTAINED, Criterion, Round
from scalelab.analysis.verdicts import expects_failure
from scalelab.collectors.conditions import ConditionsWatch
from scalelab.definition.claims import MIN_ANSWERED_SHARE
from scalelab.definition.experiment import Experiment
from scalelab.definition.metrics import Figure
from scalelab.errors import BadInput, CannotMeasure, HarnessFailed, WrongReply
from scalelab.gate.claims import Claims, SeenValues
from scalelab.gate.criteria import MIX, SUSTAINED_CPU, Criteria
from scalelab.gate.isolation import Isolation
from scalelab.gate.revisions import Checkout
from scalelab.gate.runner import Outcome
from scalelab.gate.sides import BaseBroken, BrokenInvariant, Side
from scalelab.gate.turns import OwnTurns, Turns
from scalelab.hosts.linux import Placement
from scalelab.hosts.workspace import Workspace
from scalelab.load.generator import Needs
from scalelab.load.limits import Limit
from scalelab.profiling.explaining import Question, explain
from scalelab.profiling.profilers import profilable
from scalelab.results import histories
from scalelab.results.format import Failure, Trial, tally
from scalelab.run.building import build, build_key
from scalelab.run.together import SideFailed, blaming, on_both
from scalelab.run.trial import Driver, Observation, with_retries
from scalelab.stack.revision import Revision
from scalelab.stack.stack import Stack, StackOptions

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
        seen: SeenValues,
        alone_because: str = "",
    ) -> None:
        self.name, self.alone_because, self.notes, self.building_s = name, alone_because, list[str](), 0.0
        self.failures: dict[str, Counter[Failure]] = {side: Counter() for side in sides}
        arms = [side.arm for side in sides.values()]
        self._criteria = Criteria(experiment, arms, cpu_tolerance)
        self._claims = Claims(experiment, replace(arms[0], named_figures=tuple(self._criteria.named)), seen)
        self._criteria.update(self._claims.criteria)
        self.criteria: dict[str, Criterion] = self._criteria
        for lone in sorted(arms[0].declared.keys() ^ arms[-1].declared.keys()):
            self.notes.append(f"only one side has {lone}, so it is not judged")
        self._phases, self._own_turns = experiment.phases, OwnTurns()
        self._may_fail = bool(arms[0].faults) or expects_failure(arms[0].name, experiment.metadata)
        self._sides, self._checkout, self._needs = sides, checkout, Needs()
        self._isolation: Isolation | None = None
        self._built: set[str] = set()
        self._rounds = 0
        # The last order of the sides, in rounds with and without a sustained turn.
        self._orders: dict[bool, list[str]] = {}
        # By side: what it met during its last sustained turn, where that is watched.
        self._met: dict[str, equal_speed.Conditions] = {}
        self._starts_aside = ""
        self._broken_invariants: dict[str, dict[str, str]] = {"base": {}, "head": {}}
        self._base_may_lack_packages = False
        self._run_together = True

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

    def run_round(self, workspace: Workspace, number: int, logs: Path, turns: Collection[str]) -> Round | Limit:
        """A limit of the harness says nothing about either side."""
        is_sustained = SUSTAINED in turns or not self._criteria.is_steady
        # Going first can matter more than any change, so chance is not left to even it out.
        order = self._orders.setdefault(is_sustained, Random(number).sample(list(self._sides), 2))
        order.reverse()
        taken = Turns(self._criteria, self._phases, self._own_turns, number)
        first = self._isolation.watching_checkout() if self._isolation and not self._rounds else nullcontext()
        with first, ExitStack() as cleanup:
            drivers = self._start_together(order, number, cleanup)
            for name in order if is_sustained else ():
                with ExitStack() as own_cleanup:
                    with blaming(name), self._mending(name):
                        driver = drivers.get(name) or self._start(name, number, own_cleanup)
                        if limit := self._sustain(name, driver, number, taken):
                            return limit
                    if not drivers:
                        taken.take({name: driver}, set(turns) - {MIX})
            self._check_invariants()
            try:
                if not is_sustained:
                    taken.warm_up(drivers)
                if drivers:
                    taken.take(drivers, turns)
            except BadInput:
                self._criteria.drop_mix_turn()
                self.notes.append(
                    "too few rows are left to send the load to both sides at once, so CPU time is noisier"
                )
                return Limit("lifted", "the rows that are drawn once ran out")
        self._rounds += 1
        for flow, reason in self._own_turns.left_out.items():
            if (note := f"`{flow}` could not always have a turn of its own: {reason}") not in self.notes:
                self.notes.append(note)
        played = taken.round()._replace(base_first=order[0] == "base")
        if self._rounds == 1 and self._met:
            self._criteria.update(equal_speed.criteria_for(self._criteria, played, SUSTAINED_CPU))
        return equal_speed.with_twins(played, self._criteria, SUSTAINED_CPU, self._met)

    def explain(self, workspace: Workspace, logs: Path, requests: Sequence[str], *, counts_waits: bool) -> Explanation:
        self._workspace, self._logs = workspace, logs
        flows = self._criteria.flows
        named = [flow for one in requests for flow, names in flows.items() if one in names]
        question = Question(list(dict.fromkeys(named)), counts_waits)
        starts = {name: partial(self._start, name, 0, profiled=True) for name in self._sides}
        return explain(starts, question, together=self._run_together)[0]

    def check_alone(self, workspace: Workspace, logs: Path) -> Outcome:
        """With no base to compare with, the change must at least answer its load, and keep its invariants."""

        def observe() -> Observation:
            with ExitStack() as cleanup:
                return self._observe("head", self._start("head", 1, cleanup), 1)

        with blaming("head"):
            self._build("head")
            seen = with_retries(observe)
            share = _share("answered", seen)
        self._check_invariants()
        if seen.limit:
            return Outcome("invalid", seen.limit.reason)
        reason = f"the change was checked alone, and answered {share:.1%} of its requests"
        if not share:
            return Outcome("invalid", reason)
        if self._base_may_lack_packages:
            remedy = "The base may only lack its packages here. Let `service.build` install each side's own"
            return Outcome("inconclusive", f"{reason}. {remedy}")
        return Outcome("measured" if share >= MIN_ANSWERED_SHARE or self._may_fail else "inconclusive", reason)

    def _start_together(self, order: list[str], number: int, cleanup: ExitStack) -> dict[str, Driver]:
        """Empty if they cannot run side by side, as when the service also listens on a fixed port."""
        if not self._run_together:
            return {}
        self._starts_aside = order[1]
        with ExitStack() as attempt:
            try:
                drivers = on_both({name: partial(self._start, name, number, attempt) for name in order})
            except SideFailed as failure:
                # Each has been started by itself already, unless they are the lab's.
                if self._rounds or not self._isolation or isinstance(failure.error, HarnessFailed):
                    raise
                self._run_together = False
                self._criteria.drop_mix_turn()
                self.notes.append("the sides could not run together, so they took turns, and CPU time is noisier")
                return {}
            cleanup.enter_context(attempt.pop_all())
        return drivers

    def _sustain(self, name: str, driver: Driver, seed: int, taken: Turns) -> Limit | None:
        # Much of this turn's growth is warming up, so it counts only where no later turn does.
        before = None if self._criteria.is_steady or self._criteria.has_own_turns else driver.spent()
        watch = None if driver.stack.arm.load.open_loop else ConditionsWatch(driver.stack.options.placement)
        with watch or nullcontext():
            seen = self._observe(name, driver, seed)
        if watch:
            self._met[name] = watch.conditions(seen.evidence)
        if seen.limit:
            return seen.limit
        if not (_share("ok", seen) or (name == "base" and self._rounds)):
            raise WrongReply("no request of the load was ok")
        taken.note(name, SUSTAINED, seen.evidence)
        for key, value in self._claims.values_in(seen.evidence, name).items():
            taken.put(name, key, value)
        if before:
            taken.note_growth(name, seen.evidence, driver.spent() - before)
        return None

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
            began_at = time.monotonic()
            with self._isolation.building(name):
                build(self._workspace, side.arm, self._revision(name), self._logs / name)
            self.building_s += time.monotonic() - began_at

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

    def _stack(self, name: str, number: int, *, profiled: bool = False) -> Stack:
        arm, revision = self._sides[name].arm, self._revision(name)
        # Both sides get the same hash seed, and each round another.
        revision = replace(revision, env=revision.env | {"PYTHONHASHSEED": str(number)})
        revision = profilable(revision) if profiled else revision
        placement = Placement.pinned(arm.settings.stack.service_cores)
        # The sides would otherwise queue for the same cores as they start.
        aside = self._run_together and not arm.faults and name == self._starts_aside
        options = StackOptions(
            self._logs / name, revision, placement, number, self._needs.generators, starts_aside=aside
        )
        return Stack(self._workspace, arm, options)

    def _start(self, name: str, number: int, cleanup: ExitStack, *, profiled: bool = False) -> Driver:
        with blaming(name):
            return self._drive(name, cleanup.enter_context(self._stack(name, number, profiled=profiled)))

    def _drive(self, name: str, stack: Stack) -> Driver:
        # A change that never answers must be found out before the budget ends.
        left_s = self._until - time.monotonic()
        patience_s = left_s / 2 if name == "head" and left_s > 0 else math.inf
        driver = Driver(stack, needs=self._needs, max_patience_s=patience_s)
        driver.background_share = self._own_turns.background_share or 0
        return driver

    def _observe(self, name: str, driver: Driver, seed: int) -> Observation:
        arm = self._sides[name].arm
        figures = (*self._criteria.figures[SUSTAINED].values(), *self._criteria.named)
        seen = driver.observe(replace(arm, figures=figures), seed, settle=True)
        trial = Trial(arm=name, round=self._rounds + 1, seed=seed, invalid=seen.limit.reason if seen.limit else None)
        histories.save(self._logs / name, seen.evidence, trial)
        self._broken_invariants[name] |= self._claims.broken_in(seen.evidence)
        if not seen.limit:
            self.failures[name] += tally(failures_in(seen.evidence))
        return seen


def _share(outcome: str, seen: Observation) -> float:
    figure = Figure(f"{outcome}_share")
    return measure(seen.evidence, [figure], {}).values.get(figure.key, 0)
