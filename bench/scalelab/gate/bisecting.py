"""The paired measurements that a bisection is made of. Each is saved, so that an interrupted one resumes."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from scalelab.analysis.bisection import Mark
from scalelab.analysis.equal_speed import TWIN
from scalelab.analysis.rule import Change
from scalelab.analysis.sequential import SUSTAINED, Criterion
from scalelab.definition.conversion import check_name
from scalelab.definition.metrics import Metric
from scalelab.errors import BadInput, CannotMeasure, HarnessFailed
from scalelab.gate.revisions import Checkout
from scalelab.gate.runner import BenchmarkState
from scalelab.gate.session import GateSession
from scalelab.hosts.workspace import Workspace
from scalelab.results.files import write_atomically

# To know how large a cost is takes more rounds than to know that it is there.
ROUNDS_FOR_A_SIZE = 6


class Target(Struct, frozen=True):
    """What moved between the ends. With no figure, the change's replies are wrong or it breaks an invariant."""

    benchmark: str
    figure: str | None = None
    old: float = 0
    new: float = 0

    def criterion(self, usual: Criterion, part: float = 1) -> Criterion:
        """With the whole cost as the tolerance, the usual rule calls half of it a regression."""
        if usual.bounds:
            return usual._replace(patience=math.inf)
        cost = part * abs(self.new - self.old)
        is_share = self._is_relative(usual.metric)
        metric = replace(usual.metric, tolerance=0, floor=0 if is_share else cost)
        return Criterion(metric, cost / abs(self.old) if is_share else None, usual.turns, request=usual.request)

    def is_shown_by(self, state: BenchmarkState) -> bool:
        """Wrong replies say nothing about a figure, nor a slowdown about wrong replies."""
        return state.verdict == "regression" and bool(state.outcome) != bool(self.figure)

    def part_of_cost(self, change: Change) -> float:
        if self._is_relative(change.metric) and min(change.old, change.new, self.new) > 0:
            return math.log(change.new / change.old) / math.log(self.new / self.old)
        return (change.new - change.old) / (self.new - self.old)

    def _is_relative(self, metric: Metric) -> bool:
        """A time scales with the machine's speed, so its cost is a share. A count's is an amount."""
        return bool(self.old) and (metric.kind != "count" or metric.is_outcome_share)


class Reading(Struct, frozen=True):
    mark: Mark
    # For a skipped commit.
    reason: str = ""
    old: float | None = None
    new: float | None = None


class Checkpoint(Struct):
    target: Target | None = None
    # By `BASE..HEAD`.
    readings: dict[str, Reading] = {}


@dataclass
class Bisector:
    root: Path
    names: list[str]
    budget_s: float
    logs: Path
    checkpoint_file: Path

    def __post_init__(self) -> None:
        self.saved = Checkpoint()
        with suppress(OSError, msgspec.DecodeError):
            self.saved = msgspec.json.decode(self.checkpoint_file.read_bytes(), type=Checkpoint)

    @contextmanager
    def session(self, base: str, head: str) -> Iterator[GateSession]:
        with Workspace() as workspace:
            logs = self.logs / f"{base[:12]}-{head[:12]}"
            yield GateSession(Checkout(self.root, base, head), workspace, logs, self.budget_s)

    def find_target(self, good: str, bad: str, figure: str | None, tolerance: float | None) -> list[BenchmarkState]:
        """Gate the ends until one figure has regressed, and keep it as the target."""
        with self.session(good, bad) as session:
            states = session.choose(self.names, tolerance, lend_experiments=True)
            if figure:
                states = _having(figure, states)
            session.measure(states, stop_at_regression=True)
            for state in (one for one in states if one.verdict == "regression"):
                target = Target(state.benchmark.name)
                if not state.outcome:
                    key = _clearest_figure(state)
                    state.judge_only(key, least_rounds=ROUNDS_FOR_A_SIZE)
                    session.measure([state])
                    target = Target(state.benchmark.name, key, state.test.changes[key].old, state.test.changes[key].new)
                if state.verdict == "regression":
                    self.saved.target = target
                    self._save()
                    break
        return states

    def read(self, base: str, head: str) -> Reading:
        """Whether `head` has over half of the whole cost, beside `base`."""
        if (name := f"{base}..{head}") not in self.saved.readings:
            with self.session(base, head) as session:
                try:
                    self.saved.readings[name] = self._reading_of(self.measure(session))
                except HarnessFailed:
                    raise
                except (BadInput, CannotMeasure) as error:
                    print(error, file=sys.stderr)
                    self.saved.readings[name] = Reading("skipped", error.reason)
            self._save()
        return self.saved.readings[name]

    def measure(self, session: GateSession, part: float = 1, least_rounds: int = 0) -> BenchmarkState:
        """`part` of the whole cost is the tolerance."""
        target = self.saved.target
        assert target
        states = session.choose(self.names, lend_experiments=True)
        check_name(target.benchmark, [one.benchmark.name for one in states], "benchmark")
        state = next(one for one in states if one.benchmark.name == target.benchmark)
        if target.figure:
            state.judge_only(target.figure, lambda usual: target.criterion(usual, part), least_rounds)
        session.measure([state])
        return state

    def _reading_of(self, state: BenchmarkState) -> Reading:
        assert self.saved.target
        figure, outcome = self.saved.target.figure, state.outcome
        if outcome and (figure or outcome.verdict != "regression"):
            return Reading("skipped", outcome.reason)
        if figure and state.verdict == "inconclusive":
            return Reading("skipped", "the budget ended before it could be told from noise")
        mark: Mark = "bad" if self.saved.target.is_shown_by(state) else "good"
        change = state.test.changes.get(figure or "")
        return Reading(mark, "", change.old, change.new) if change else Reading(mark)

    def _save(self) -> None:
        write_atomically(self.checkpoint_file, msgspec.json.encode(self.saved))


def _having(figure: str, states: list[BenchmarkState]) -> list[BenchmarkState]:
    # Only a round tells the microbenchmarks their figures.
    having = [one for one in states if figure in one.benchmark.criteria]
    having = having or [one for one in states if not one.benchmark.criteria and figure.startswith("call_us")]
    if not having:
        check_name(figure, sorted({key for one in states for key in one.benchmark.criteria}), "figure", "--figure")
    for state in having:
        state.judge_only(figure)
    return having


def _clearest_figure(state: BenchmarkState) -> str:
    """The worst of those that regressed. One that needs no sustained turn is quicker to measure, and sharper."""
    # Only a whole gate has the other figures that bear a twin out.
    regressed = [key.removesuffix(TWIN) for key in state.worse if key in state.test.regressions]
    return min(regressed, key=lambda key: SUSTAINED in state.test.criteria[key].turns)
