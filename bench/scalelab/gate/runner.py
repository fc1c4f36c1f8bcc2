"""Run rounds of each benchmark in turn, until each is decided or the time is up."""

import secrets
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from scalelab.analysis.causes import Explanation
from scalelab.analysis.equal_speed import EqualSpeedTest
from scalelab.analysis.sequential import SUSTAINED, Criterion, Round, SequentialTest, weight_of
from scalelab.errors import CannotMeasure, WrongReply
from scalelab.gate.accepted import Acceptance, accepted_shares
from scalelab.gate.sides import BaseBroken, BrokenInvariant
from scalelab.hosts.workspace import Workspace
from scalelab.load.limits import Limit
from scalelab.report.progress import Progress
from scalelab.results.format import Failure
from scalelab.run.together import SideFailed

MAX_INVALID_IN_A_ROW = 5
# Where one regression is enough, a benchmark that looks worse has this many rounds before the others have theirs.
MAX_URGENT_ROUNDS = 8
OUT_OF_TIME = "the budget ended before a round was measured. Raise --budget"


class Outcome(NamedTuple):
    """A verdict that needs no comparison of figures."""

    verdict: str
    reason: str


class Benchmark(Protocol):
    name: str
    criteria: dict[str, Criterion]
    building_s: float
    # Why it has no base, if it has none.
    alone_because: str
    notes: list[str]
    # By side.
    failures: dict[str, Counter[Failure]]

    def prepare(self, workspace: Workspace, logs: Path, until: float) -> None: ...

    def run_round(self, workspace: Workspace, number: int, logs: Path, turns: Collection[str]) -> Round | Limit: ...

    def check_alone(self, workspace: Workspace, logs: Path) -> Outcome: ...

    def explain(
        self, workspace: Workspace, logs: Path, requests: Sequence[str], *, counts_waits: bool
    ) -> Explanation: ...


@dataclass
class BenchmarkState:
    benchmark: Benchmark
    acceptances: list[Acceptance] = field(default_factory=list)
    outcome: Outcome | None = None
    tries: int = 0
    invalid_in_a_row: int = 0
    spent_s: float = 0
    explanation: Explanation | None = None
    least_rounds: int = 0

    def __post_init__(self) -> None:
        self.test: SequentialTest = EqualSpeedTest(self.benchmark.criteria)
        self._only: tuple[str, Callable[[Criterion], Criterion]] | None = None

    def judge_only(
        self, key: str, alter: Callable[[Criterion], Criterion] = lambda usual: usual, least_rounds: int = 0
    ) -> None:
        """From now on, judge one figure alone, on the rounds so far and on those to come."""
        self._only, self.least_rounds = (key, alter), least_rounds
        self.test = self._narrowed(self.test.rounds) if self.test.rounds else self.test

    def add(self, played: Round, turns: Collection[str], total_weight: float) -> None:
        # Only a round tells the microbenchmarks their figures, and a load which of its turns it can have.
        if self._only:
            self.test = self._narrowed([*self.test.rounds, played])
            return
        self.test.total_weight = total_weight
        self.test.accepted = accepted_shares(self.acceptances, self.benchmark.criteria)
        self.test.add(played, turns)

    def _narrowed(self, rounds: Sequence[Round]) -> SequentialTest:
        assert self._only
        key, alter = self._only
        if key not in self.benchmark.criteria:
            raise CannotMeasure(f"it has no figure {key}")
        test = SequentialTest({key: alter(self.benchmark.criteria[key])})
        for one in rounds:
            if key in one.base and key in one.head:
                test.add(one)
        if not test.rounds and self.tries >= MAX_INVALID_IN_A_ROW:
            raise CannotMeasure(f"no round gave {key}")
        return test

    @property
    def next_turns(self) -> frozenset[str]:
        """Empty once it is decided."""
        if len(self.test.rounds) < self.least_rounds:
            return frozenset().union(*(one.turns for one in self.test.criteria.values()))
        return self.test.next_turns

    @property
    def verdict(self) -> str:
        return self.outcome.verdict if self.outcome else self.test.verdict

    @property
    def worse(self) -> list[str]:
        """The figures that regressed and then those that look worse, each group the worst first."""
        changes = self.test.changes
        groups = (self.test.regressions, [key for key in self.test.suspects if key in changes])
        return [key for group in groups for key in sorted(group, key=lambda one: -changes[one].severity)]

    @property
    def round_s(self) -> float:
        return self.spent_s / max(1, self.tries)


@contextmanager
def time_limit(workspace: Workspace, until: float) -> Iterator[None]:
    """`until` is on the monotonic clock. Whatever runs then is killed, and nothing starts until the block ends."""
    timer = threading.Timer(until - time.monotonic(), workspace.abort)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        workspace.resume()


@dataclass(frozen=True)
class GateRunner:
    workspace: Workspace
    logs: Path
    progress: Progress
    until: float
    # Calibration records rounds, and stops for no verdict.
    decides: bool = True
    stops_at_regression: bool = False
    seed: int = field(default_factory=lambda: secrets.randbelow(10**6))

    def run(self, states: Sequence[BenchmarkState]) -> None:
        waiting = list(states)
        while waiting:
            state = waiting.pop(0)
            if time.monotonic() + 1.2 * state.round_s > self.until:
                state.test.finish()
                state.outcome = None if state.test.rounds else Outcome("invalid", OUT_OF_TIME)
                continue
            with self.progress.step(f"{state.benchmark.name}: round {state.tries + 1}", until=self.until):
                self._advance(state, states)
            if state.outcome is None and (not self.decides or not state.test.rounds or state.next_turns):
                is_urgent = self.stops_at_regression and state.test.rounds and state.test.suspects
                waiting.insert(0 if is_urgent and state.tries < MAX_URGENT_ROUNDS else len(waiting), state)
            else:
                state.test.describe_the_rest()
                if self.stops_at_regression and state.verdict == "regression":
                    return

    def _advance(self, state: BenchmarkState, states: Sequence[BenchmarkState]) -> None:
        benchmark, logs = state.benchmark, self.logs / state.benchmark.name
        try:
            try:
                if not state.tries:
                    benchmark.prepare(self.workspace, logs, self.until)
                if not benchmark.alone_because:
                    self._run_round(state, states, logs)
            except BaseBroken as broken:
                if time.monotonic() >= self.until:
                    return
                print(f"{benchmark.name}: base: {broken.error}", file=sys.stderr)
                benchmark.alone_because = f"the base is broken ({broken.error.reason})"
            if benchmark.alone_because:
                verdict, reason = benchmark.check_alone(self.workspace, logs)
                state.outcome = Outcome(verdict, f"{benchmark.alone_because}: {reason}")
        except (SideFailed, CannotMeasure) as failure:
            # Past the limit, it is the gate that has killed it.
            if time.monotonic() < self.until:
                state.outcome = _outcome_of(benchmark, failure)

    def _run_round(self, state: BenchmarkState, states: Sequence[BenchmarkState], logs: Path) -> None:
        began_at = time.monotonic()
        state.tries += 1
        test, criteria = state.test, state.benchmark.criteria
        every = frozenset([SUSTAINED]).union(*(one.turns for one in criteria.values()))
        turns = state.next_turns if self.decides and test.rounds else every
        result = state.benchmark.run_round(self.workspace, self.seed + state.tries, logs, turns)
        state.spent_s += time.monotonic() - began_at
        if isinstance(result, Round):
            state.add(
                result, turns, weight_of(one.benchmark.criteria for one in states if not one.benchmark.alone_because)
            )
            state.invalid_in_a_row = 0
            return
        print(f"{state.benchmark.name}: this round does not count: {result.reason}.", file=sys.stderr)
        state.invalid_in_a_row += 1
        if state.invalid_in_a_row == MAX_INVALID_IN_A_ROW:
            state.outcome = Outcome("invalid", result.reason)


def _outcome_of(benchmark: Benchmark, failure: SideFailed | CannotMeasure) -> Outcome:
    side, error = (failure.side, failure.error) if isinstance(failure, SideFailed) else ("harness", failure)
    print(f"{benchmark.name}: {side}: {error}", file=sys.stderr)
    if isinstance(error, BrokenInvariant):
        return Outcome("refuted" if benchmark.alone_because else "regression", f"{side}: {error.reason}")
    worse_than_base = side == "head" and isinstance(error, WrongReply) and not benchmark.alone_because
    return Outcome("regression" if worse_than_base else "invalid", f"{side}: {error.reason}")
