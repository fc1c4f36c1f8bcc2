"""Play rounds of each benchmark in turn, until each is decided or the time is up."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from scalelab.analysis.sequential import LOOKS, Round, Ruling, alpha_for, overall, rule
from scalelab.errors import WrongReply
from scalelab.gate.accepted import Acceptance
from scalelab.gate.sides import SideFailed
from scalelab.hosts.workspace import Workspace
from scalelab.report.progress import Progress

MAX_SPOILT_IN_A_ROW = 5


class Benchmark(Protocol):
    name: str
    tolerances: dict[str, float]

    def play(self, workspace: Workspace, number: int, logs: Path) -> Round | None: ...


@dataclass
class Match:
    benchmark: Benchmark
    acceptances: list[Acceptance] = field(default_factory=list)
    rounds: list[Round] = field(default_factory=list)
    rulings: list[Ruling] = field(default_factory=list)
    # A verdict that ends the match with no figures, and its reason.
    forfeit: tuple[str, str] | None = None
    played: int = 0
    spoilt_in_a_row: int = 0
    spent_s: float = 0

    @property
    def verdict(self) -> str:
        return self.forfeit[0] if self.forfeit else overall(self.rulings)

    @property
    def round_s(self) -> float:
        return self.spent_s / max(1, self.played)

    def play(self, workspace: Workspace, logs: Path, seed: int) -> None:
        began_at = time.monotonic()
        self.played += 1
        try:
            played = self.benchmark.play(workspace, seed + self.played, logs / self.benchmark.name)
        except SideFailed as failure:
            wrong = failure.side == "head" and isinstance(failure.error, WrongReply)
            self.forfeit = ("regression" if wrong else "invalid", f"{failure.side}: {failure.error}")
            return
        finally:
            self.spent_s += time.monotonic() - began_at
        self.spoilt_in_a_row = 0 if played else self.spoilt_in_a_row + 1
        if played:
            self.rounds.append(played)
        elif self.spoilt_in_a_row == MAX_SPOILT_IN_A_ROW:
            self.forfeit = ("invalid", "the generator keeps falling behind. Quieten the machine, or ask less")


@dataclass(frozen=True)
class Referee:
    workspace: Workspace
    logs: Path
    progress: Progress
    # Calibration records rounds, and stops for no verdict.
    decides: bool = True
    seed: int = field(default_factory=lambda: secrets.randbelow(10**6))

    def run(self, matches: Sequence[Match], until: float) -> None:
        """`until` is on the monotonic clock. Every benchmark gets its first round, however late."""
        waiting = list(matches)
        while waiting:
            match = waiting.pop(0)
            if match.played and time.monotonic() + 1.3 * match.round_s > until:
                self._look(match, matches)
                continue
            with self.progress.step(f"{match.benchmark.name}: round {match.played + 1}", until=until):
                match.play(self.workspace, self.logs, self.seed)
            if self.decides and len(match.rounds) in LOOKS:
                self._look(match, matches)
            if match.verdict == "inconclusive":
                waiting.append(match)

    @staticmethod
    def _look(match: Match, matches: Sequence[Match]) -> None:
        alpha = alpha_for(sum(len(one.benchmark.tolerances) for one in matches))
        tolerances = match.benchmark.tolerances
        accepted = {key: size for one in match.acceptances for key, size in one.covers(tolerances).items()}
        match.rulings = rule(match.rounds, tolerances, alpha, accepted)
        if match.rounds and not any(one.base.get("ok_share", 1) for one in match.rounds):
            match.forfeit = ("invalid", "base: no request was ok, so there is nothing to compare with")
        elif not match.rounds:
            match.forfeit = ("invalid", "no round was measured")
