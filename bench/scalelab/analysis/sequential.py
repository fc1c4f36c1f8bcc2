"""The gate's judgement on rounds in which two sides were measured together, and when it may look at them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from scalelab.analysis.statistics import ALPHA, Interval, Judgement, as_worsening, judge_change, mean_interval
from scalelab.definition.metrics import metric_of

# The gate looks after these rounds, and once more when its time is up. The error rate is split among all the looks.
LOOKS = (4, 6, 8, 11, 15, 20, 30)
# Where the base never fails a request, the change may not fail one in a thousand.
FLAWLESS_TOLERANCE = 0.002


class Round(NamedTuple):
    """Each side's figures."""

    base: dict[str, float]
    head: dict[str, float]


@dataclass(frozen=True)
class Ruling:
    figure: str
    base: float
    head: float
    # Of head against base: relative if `relative`, and otherwise in the figure's unit.
    change: Interval
    relative: bool
    judgement: Judgement
    accepted: bool = False


def alpha_for(comparisons: int) -> float:
    return ALPHA / (len(LOOKS) + 1) / max(1, comparisons)


def rule(
    rounds: Sequence[Round], tolerances: Mapping[str, float], alpha: float, accepted: Mapping[str, float] | None = None
) -> list[Ruling]:
    """`tolerances` and `accepted` are by figure, as shares of the base's value."""
    rulings = []
    for figure, tolerance in tolerances.items():
        pairs = [(one.base[figure], one.head[figure]) for one in rounds if figure in one.base and figure in one.head]
        if pairs:
            rulings.append(_rule_on(figure, pairs, tolerance, alpha, (accepted or {}).get(figure, 0)))
    return rulings


def _rule_on(figure: str, pairs: list[tuple[float, float]], tolerance: float, alpha: float, accepted: float) -> Ruling:
    metric = metric_of(figure)
    base, head = fmean(old for old, _ in pairs), fmean(new for _, new in pairs)
    relative = metric.kind != "count" and min(map(min, pairs)) > 0
    if relative:
        ratio = mean_interval([math.log(new / old) for old, new in pairs], alpha)
        change = Interval(*(math.expm1(min(end, 50)) if end < math.inf else end for end in ratio))
    else:
        change = mean_interval([new - old for old, new in pairs], alpha)
        flawless = metric.name == "ok_share" and base == 1
        tolerance = FLAWLESS_TOLERANCE if flawless else max(tolerance * base, metric.floor, 1e-9)
        accepted *= base
    worsening = as_worsening(change, metric.better)
    judgement = judge_change(worsening, tolerance)
    if not accepted or judgement in ("pass", "improvement"):
        return Ruling(figure, base, head, change, relative, judgement)
    judgement = judge_change(Interval(*(end - accepted for end in worsening)), tolerance)
    return Ruling(figure, base, head, change, relative, "pass" if judgement == "improvement" else judgement, True)


def overall(rulings: Iterable[Ruling]) -> Judgement:
    found = {ruling.judgement for ruling in rulings}
    ranked: tuple[Judgement, ...] = ("regression", "inconclusive", "improvement", "pass")
    return next((judgement for judgement in ranked if judgement in found), "inconclusive")
