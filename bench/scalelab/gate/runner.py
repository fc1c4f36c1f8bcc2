"""Run rounds of each benchmark in turn, until each is decided or the time is up."""

import secrets
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from scalelab.analysis.rule import Change
from scalelab.analysis.sequential import LOOKS, Round, alpha_for, changes_in, overall
from scalelab.definition.metrics import Metric
from scalelab.errors import CannotMeasure, WrongReply
from scalelab.gate.accepted import Acceptance
from scalelab.gate.sides import BaseBroken, BrokenInvariant, SideFailed
from scalelab.hosts.workspace import Workspace
from scalelab.load.limits import Limit
from scalelab.report.progress import Progress
from scalelab.results.format import Failure

MAX_INVALID_IN_A_ROW = 5
OUT_OF_TIME = "the budget ended before a round was measured. Raise --budget"


class Outcome(NamedTuple):
    """A verdict that needs no comparison of figures."""

    verdict: str
    reason: str


class Benchmark(Protocol):
    name: str
    tolerances: dict[str, float | None]
    # Its experiment file's own metrics.
    declared: dict[str, Metric]
    # Why it has no base, if it has none.
    alone_because: str
    notes: list[str]
    # By side.
    failures: dict[str, Counter[Failure]]

    def prepare(self, workspace: Workspace, logs: Path, until: float) -> None: ...

    def run_round(self, workspace: Workspace, number: int, logs: Path) -> Round | Limit: ...

    def check_alone(self, workspace: Workspace, logs: Path) -> Outcome: ...


@dataclass
class BenchmarkState:
    benchmark: Benchmark
    acceptances: list[Acceptance] = field(default_factory=list)
    rounds: list[Round] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    outcome: Outcome | None = None
    tries: int = 0
    invalid_in_a_row: int = 0
    spent_s: float = 0

    @property
    def verdict(self) -> str:
        return self.outcome.verdict if self.outcome else overall(self.changes)

    @property
    def round_s(self) -> float:
        return self.spent_s / max(1, self.tries)


@contextmanager
def time_limit(workspace: Workspace, until: float) -> Iterator[None]:
    """`until` is on the monotonic clock. Whatever runs then is killed."""
    timer = threading.Timer(until - time.monotonic(), workspace.abort)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


@dataclass(frozen=True)
class GateRunner:
    workspace: Workspace
    logs: Path
    progress: Progress
    until: float
    # Calibration records rounds, and stops for no verdict.
    decides: bool = True
    seed: int = field(default_factory=lambda: secrets.randbelow(10**6))

    def run(self, states: Sequence[BenchmarkState]) -> None:
        waiting = list(states)
        while waiting:
            state = waiting.pop(0)
            if time.monotonic() + 1.2 * state.round_s > self.until:
                self._look(state, states)
                continue
            rounds_before = len(state.rounds)
            with self.progress.step(f"{state.benchmark.name}: round {state.tries + 1}", until=self.until):
                self._advance(state)
            if self.decides and rounds_before < len(state.rounds) and len(state.rounds) in LOOKS:
                self._look(state, states)
            if state.outcome is None and state.verdict == "inconclusive":
                waiting.append(state)

    def _advance(self, state: BenchmarkState) -> None:
        benchmark, logs = state.benchmark, self.logs / state.benchmark.name
        try:
            try:
                if not state.tries:
                    benchmark.prepare(self.workspace, logs, self.until)
                if not benchmark.alone_because:
                    self._run_round(state, logs)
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

    def _run_round(self, state: BenchmarkState, logs: Path) -> None:
        began_at = time.monotonic()
        state.tries += 1
        result = state.benchmark.run_round(self.workspace, self.seed + state.tries, logs)
        state.spent_s += time.monotonic() - began_at
        if isinstance(result, Round):
            state.rounds.append(result)
            state.invalid_in_a_row = 0
            return
        print(f"{state.benchmark.name}: this round does not count: {result.reason}.", file=sys.stderr)
        state.invalid_in_a_row += 1
        if state.invalid_in_a_row == MAX_INVALID_IN_A_ROW:
            state.outcome = Outcome("invalid", result.reason)

    @staticmethod
    def _look(state: BenchmarkState, states: Sequence[BenchmarkState]) -> None:
        alpha = alpha_for(sum(len(one.benchmark.tolerances) for one in states if not one.benchmark.alone_because))
        tolerances = state.benchmark.tolerances
        accepted = {
            key: size
            for one in state.acceptances
            for key, size in one.covers(tolerances, state.benchmark.declared).items()
        }
        state.changes = changes_in(state.rounds, tolerances, alpha, accepted, state.benchmark.declared)
        if not state.rounds:
            state.outcome = Outcome("invalid", OUT_OF_TIME)


def _outcome_of(benchmark: Benchmark, failure: SideFailed | CannotMeasure) -> Outcome:
    side, error = (failure.side, failure.error) if isinstance(failure, SideFailed) else ("harness", failure)
    print(f"{benchmark.name}: {side}: {error}", file=sys.stderr)
    if isinstance(error, BrokenInvariant):
        return Outcome("refuted" if benchmark.alone_because else "regression", f"{side}: {error.reason}")
    worse_than_base = side == "head" and isinstance(error, WrongReply) and not benchmark.alone_because
    return Outcome("regression" if worse_than_base else "invalid", f"{side}: {error.reason}")
