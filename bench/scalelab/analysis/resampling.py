"""Replay the gate on rounds of identical code, drawn at random, to learn its error rates without the hours."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from statistics import median

from scalelab.analysis.rule import Judgement
from scalelab.analysis.sequential import LOOKS, Round, Tolerances, alpha_for, changes_in, overall
from scalelab.definition.metrics import Metric, figure_of

CPU_TIMES = ("cpu_us_per_request", "call_us")


@dataclass(frozen=True)
class Recorded:
    rounds: Sequence[Round]
    tolerances: Tolerances
    round_s: float
    declared: Mapping[str, Metric] = field(default_factory=dict)


def replay(
    suite: Sequence[Recorded], budget_s: float, runs: int, random: Random, slowdown: float = 0
) -> tuple[Counter[Judgement], float]:
    """How the runs ended, and their median time.

    A slowdown is put on one of a benchmark's CPU times, and all of them are judged with that as their tolerance.
    """
    ends = [_one_run(suite, budget_s, random, slowdown) for _ in range(runs)]
    return Counter(judgement for judgement, _ in ends), median(spent_s for _, spent_s in ends)


def _one_run(suite: Sequence[Recorded], budget_s: float, random: Random, slowdown: float) -> tuple[Judgement, float]:
    alpha = alpha_for(sum(len(one.tolerances) for one in suite))
    drawn: list[list[Round]] = [[] for _ in suite]
    tolerances = [{k: slowdown if slowdown and _is_cpu(k) else t for k, t in one.tolerances.items()} for one in suite]
    slowed = [{random.choice([key for key in one.tolerances if _is_cpu(key)]): 1 + slowdown} for one in suite]
    undecided, spent_s = list(range(len(suite))), 0.0
    while undecided and spent_s + suite[undecided[0]].round_s <= budget_s:
        index = undecided.pop(0)
        drawn[index].append(_draw(suite[index].rounds, random, slowed[index]))
        spent_s += suite[index].round_s
        may_look = len(drawn[index]) in LOOKS
        if (
            not may_look
            or overall(changes_in(drawn[index], tolerances[index], alpha, None, suite[index].declared))
            == "inconclusive"
        ):
            undecided.append(index)
    changes = (
        change
        for n, rounds in enumerate(drawn)
        for change in changes_in(rounds, tolerances[n], alpha, None, suite[n].declared)
    )
    return overall(changes), spent_s


def _draw(rounds: Sequence[Round], random: Random, factors: Mapping[str, float]) -> Round:
    """The sides ran the same code, so either may stand as the base."""
    drawn = random.choice(rounds)
    base, head = random.sample([drawn.base, drawn.head], 2)
    return Round(base, {key: value * factors.get(key, 1) for key, value in head.items()}, drawn.requests)


def _is_cpu(figure: str) -> bool:
    return figure_of(figure).metric in CPU_TIMES and not figure_of(figure).phase
