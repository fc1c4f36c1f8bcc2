"""The gate's judgement on rounds in which two sides were measured together, and which turns it still needs."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from scalelab.analysis.rule import Change, Judgement, Samples, change_of
from scalelab.analysis.statistics import ALPHA, scale_interval
from scalelab.definition.metrics import Metric

# A figure is judged when it has this many rounds, and once more at the end. The error rate is split among these looks.
LOOKS = (3, 4, 5, 6, 7, 8, 10, 13, 17, 22, 30, 45)
MIN_ROUNDS = 4
# Goodput and tails move with a slow spell of the machine, so they need more rounds to block.
MIN_ROUNDS_OF_TAILS = 6
# After a regression, a request that may be behind it gets up to this many rounds.
MAX_ROUNDS_TO_LOCATE = 8
WEAK, STRONG, GROSS = range(3)
# The turn in which each side has the load as it is written. It is by far the longest.
SUSTAINED = "sustained"


class Criterion(NamedTuple):
    metric: Metric
    # As a share of the base's value. None stands for the metric's own.
    tolerance: float | None = None
    # The parts of a round that measure it.
    turns: frozenset[str] = frozenset([SUSTAINED])
    # For this many rounds the gate waits for it to be decided. After that it waits only if it looks worse.
    patience: float = math.inf
    # The request, step or flow that it is about.
    request: str | None = None
    # A claim's, in place of a tolerance.
    bounds: tuple[float, float] | None = None
    # Its part of the suite's allowance for false alarms.
    weight: float = 1


class Round(NamedTuple):
    """Each side's figures and, by figure, the number of requests behind each side's share."""

    base: dict[str, float]
    head: dict[str, float]
    requests: dict[str, tuple[int, int]] = {}
    base_first: bool = True


def weight_of(suite: Iterable[Mapping[str, Criterion]]) -> float:
    return sum(one.weight for criteria in suite for one in criteria.values())


@dataclass
class SequentialTest:
    criteria: Mapping[str, Criterion]
    # Of all the suite's figures.
    total_weight: float = 1
    # By figure, as a share of the base's value.
    accepted: Mapping[str, float] = field(default_factory=dict)
    rounds: list[Round] = field(default_factory=list)
    changes: dict[str, Change] = field(default_factory=dict)
    # By figure: the rounds that have it, and how many were meant to.
    _having: dict[str, list[Round]] = field(default_factory=dict)
    _tries: Counter[str] = field(default_factory=Counter)
    # Each with how strong the signs are.
    _looks_worse: dict[str, int] = field(default_factory=dict)

    def add(self, played: Round, turns: Collection[str] | None = None) -> None:
        """`turns` are those that it had, or None for all."""
        self.rounds.append(played)
        for key, criterion in self.criteria.items():
            # From only some of its turns, a figure would be far noisier than in the other rounds.
            if turns is not None and not criterion.turns <= set(turns):
                continue
            self._tries[key] += 1
            if key in played.base and key in played.head:
                self._having.setdefault(key, []).append(played)
                self._note_signs(key)
                if self.rounds_of(key) in LOOKS:
                    self._look(key)

    def finish(self) -> None:
        for key in self._having:
            if self.rounds_of(key) not in LOOKS:
                self._look(key)

    def describe_the_rest(self) -> None:
        """Once there is a verdict, give an estimate for each figure that has had no look. None of them is judged."""
        for key in self._having.keys() - self.changes.keys():
            self.changes[key] = replace(self._change(key, ALPHA), judgement="inconclusive")

    def rounds_of(self, key: str) -> int:
        return len(self._having.get(key, ()))

    @property
    def regressions(self) -> list[str]:
        return [key for key, change in self.changes.items() if change.judgement == "regression"]

    @property
    def awaited(self) -> list[str]:
        """The figures without which there is no verdict."""
        return [key for key in self.criteria if self.is_open(key) and (self._is_due(key) or self._is_suspect(key))]

    @property
    def suspects(self) -> list[str]:
        return [key for key in self.criteria if self.is_open(key) and self._is_suspect(key)]

    @property
    def verdict(self) -> Judgement:
        if self.regressions:
            return "regression"
        if self.awaited or not self.changes:
            return "inconclusive"
        return "improvement" if any(one.judgement == "improvement" for one in self.changes.values()) else "pass"

    @property
    def next_turns(self) -> frozenset[str]:
        """Empty once there is a verdict. What looks worse goes first, since one regression settles it."""
        keys = self.suspects
        if self.regressions:
            is_located = any(self.criteria[key].request for key in self.regressions)
            keys = [key for key in keys if self.criteria[key].request and self.rounds_of(key) < MAX_ROUNDS_TO_LOCATE]
            return frozenset() if is_located else self._turns_of(keys)
        strong = [key for key in keys if self._looks_worse[key] >= STRONG]
        quick = [key for key in strong if SUSTAINED not in self.criteria[key].turns]
        of_requests = [key for key in quick if self.criteria[key].request and self._looks_worse[key] == GROSS]
        return self._turns_of(of_requests or quick or strong or self.awaited)

    def is_of_one_request(self, key: str) -> bool:
        """It is a request's figure, and most other requests have not moved even half as far."""
        own = self.criteria[key]
        if own.request is None:
            return False
        kind = key.removesuffix(f"/{own.request}")
        others = [
            one.interval.value for name, one in self.changes.items() if name != key and name.startswith(f"{kind}/")
        ]
        moved = self.changes[key].interval.value
        return not moved or 2 * sum(one / moved >= 0.5 for one in others) <= len(others)

    def _turns_of(self, keys: Iterable[str]) -> frozenset[str]:
        return frozenset(turn for key in keys for turn in self.criteria[key].turns)

    def is_open(self, key: str) -> bool:
        return key not in self.changes or self.changes[key].judgement == "inconclusive"

    def is_rare(self, key: str) -> bool:
        """It is open for want of requests."""
        is_share_in_bounds = (
            key in self.changes and self.criteria[key].metric.is_outcome_share and not self.changes[key].severity
        )
        return self.rounds_of(key) < MIN_ROUNDS or is_share_in_bounds

    def _is_usual(self, key: str) -> bool:
        """Most rounds have it. The latency of a very rare request, or of refusals, may be in few."""
        return 2 * self.rounds_of(key) >= self._tries[key]

    def _is_due(self, key: str) -> bool:
        tries = self._tries[key]
        return tries < MIN_ROUNDS or (tries < self.criteria[key].patience and self._is_usual(key))

    def _is_suspect(self, key: str) -> bool:
        return key in self._looks_worse and self._is_usual(key)

    def _note_signs(self, key: str) -> None:
        """The bar rises with the rounds, as a true change's evidence does, so chance soon falls short of it."""
        count = self.rounds_of(key)
        alpha = min(0.1, 1.6 / count**2)
        change = self._change(key, alpha)
        is_gross = count <= 2 and change.severity >= 2 and self.criteria[key].patience > MIN_ROUNDS
        self._looks_worse.pop(key, None)
        if is_gross or change.judgement == "regression":
            is_strong = is_gross or self._change(key, alpha / 5).judgement == "regression"
            self._looks_worse[key] = WEAK if not is_strong else GROSS if change.severity >= 2 else STRONG

    def _look(self, key: str) -> None:
        alpha, count, metric = ALPHA / (len(LOOKS) + 1), self.rounds_of(key), self.criteria[key].metric
        # Halved, since an interval may be either of two: with the order of the sides taken out, or not.
        change = self._change(key, alpha, alpha / 2 * min(1, self.criteria[key].weight / self.total_weight))
        is_tail = metric.name == "goodput_rps" or (metric.quantile or 0) > 0.5
        needed = (MIN_ROUNDS_OF_TAILS if is_tail else LOOKS[0]) if change.judgement == "regression" else MIN_ROUNDS
        if count < needed:
            change = replace(change, judgement="inconclusive")
        # Rounds that were run for another figure undo a verdict only with a sign of a regression.
        if change.judgement != "inconclusive" or self.is_open(key) or change.severity >= 0.5:
            self.changes[key] = change

    def _change(self, key: str, alpha: float, alarm_alpha: float | None = None) -> Change:
        criterion, having = self.criteria[key], self._having[key]
        requests = [one.requests.get(key, (0, 0)) for one in having]
        base = Samples(
            [one.base[key] for one in having], sum(pair[0] for pair in requests), [one.base_first for one in having]
        )
        head = Samples([one.head[key] for one in having], sum(pair[1] for pair in requests))
        change = change_of(
            key,
            criterion.metric,
            base,
            head,
            alpha,
            paired=True,
            tolerance=criterion.tolerance,
            accepted=self.accepted.get(key, 0),
            alarm_alpha=alarm_alpha,
        )
        if criterion.bounds is None:
            return change
        slack = 1 + self.accepted.get(key, 0)
        low, high = criterion.bounds[0] / slack, criterion.bounds[1] * slack
        _, least, most = scale_interval(head.values, alarm_alpha or alpha)
        is_broken = low <= change.old <= high and not low <= change.new <= high
        judgement: Judgement = "regression" if most < low or least > high else "inconclusive"
        return replace(change, judgement=judgement if is_broken else "pass", severity=float(is_broken))
