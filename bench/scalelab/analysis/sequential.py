"""The gate's judgement on rounds in which two sides were measured together, and when it may look at them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from scalelab.analysis.rule import Change, Judgement, Samples, change_of
from scalelab.analysis.statistics import ALPHA
from scalelab.definition.metrics import Metric, metric_of

# The gate looks after these rounds, and once more when its time is up. The error rate is split among all the looks.
LOOKS = (4, 6, 8, 11, 15, 20, 30, 45)
# By figure, as a share of the base's value. None stands for the metric's own.
Tolerances = Mapping[str, float | None]


class Round(NamedTuple):
    """Each side's figures, and the number of requests behind them."""

    base: dict[str, float]
    head: dict[str, float]
    requests: tuple[int, int] = (0, 0)


def alpha_for(comparisons: int) -> float:
    return ALPHA / (len(LOOKS) + 1) / max(1, comparisons)


def changes_in(
    rounds: Sequence[Round],
    tolerances: Tolerances,
    alpha: float,
    accepted: Mapping[str, float] | None = None,
    declared: Mapping[str, Metric] | None = None,
) -> list[Change]:
    changes = []
    for figure, tolerance in tolerances.items():
        if having := [one for one in rounds if figure in one.base and figure in one.head]:
            base = Samples([one.base[figure] for one in having], sum(one.requests[0] for one in having))
            head = Samples([one.head[figure] for one in having], sum(one.requests[1] for one in having))
            allowed = (accepted or {}).get(figure, 0)
            changes.append(
                change_of(
                    figure,
                    metric_of(figure, declared),
                    base,
                    head,
                    alpha,
                    paired=True,
                    tolerance=tolerance,
                    accepted=allowed,
                )
            )
    return changes


def overall(changes: Iterable[Change]) -> Judgement:
    found = {change.judgement for change in changes}
    ranked: tuple[Judgement, ...] = ("regression", "inconclusive", "improvement", "pass")
    return next((judgement for judgement in ranked if judgement in found), "inconclusive")
