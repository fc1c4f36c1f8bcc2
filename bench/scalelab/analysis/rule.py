"""The one rule that judges every comparison: the gate's, and those between runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, NamedTuple

from scalelab.analysis.statistics import (
    Interval,
    crossover_interval,
    difference_interval,
    mean_interval,
    share_difference_interval,
)
from scalelab.definition.metrics import Metric

Judgement = Literal["regression", "improvement", "pass", "inconclusive"]
# The share of `ok` replies may fall by this much, and by this part of the share that failed before.
OK_SHARE_TOLERANCE, FAILURES_TOLERANCE = 0.002, 0.25


class Samples(NamedTuple):
    """A figure in each trial, and the number of requests behind them all, where that is known."""

    values: Sequence[float]
    requests: int = 0
    # Where trials are paired: whether this side went first in each.
    went_first: Sequence[bool] = ()


class Drift(NamedTuple):
    """How far down and up the machine alone may have moved a figure, in the figure's unit."""

    down: float = 0
    up: float = 0


NO_DRIFT = Drift()


@dataclass(frozen=True)
class Change:
    figure: str
    metric: Metric
    old: float
    new: float
    # Of new less old, in the figure's unit.
    interval: Interval
    tolerance: float
    judgement: Judgement
    # In tolerances, and above zero where worse.
    severity: float


def judge(worsening: Interval, tolerance: float) -> Judgement:
    """`worsening` is above zero where the new side is worse."""
    if worsening.low > 0 and worsening.value >= tolerance / 2:
        return "regression"
    if worsening.high < 0 and worsening.value <= -tolerance / 2:
        return "improvement"
    return "pass" if worsening.high <= tolerance else "inconclusive"


def change_of(
    figure: str,
    metric: Metric,
    old: Samples,
    new: Samples,
    alpha: float,
    *,
    paired: bool,
    drift: Drift = NO_DRIFT,
    tolerance: float | None = None,
    accepted: float = 0,
    alarm_alpha: float | None = None,
) -> Change:
    """`alpha` already allows for the number of comparisons. `tolerance` and `accepted` are shares of the old value.

    With `alarm_alpha`, that allows for them instead, and decides whether the figure surely moved. `alpha` then decides
    only whether it passes: all figures must, so that more of them make a wrong pass no likelier.
    """
    old_value, new_value, interval = _estimate(metric, old, new, alpha, paired)
    alarm = _estimate(metric, old, new, alarm_alpha, paired, of_roots=True)[2] if alarm_alpha else interval
    sign = -1 if is_worse_downwards(metric, interval.value) else 1
    worsening, alarm = (
        _signed(Interval(interval.value, one.low - drift.up, one.high + drift.down), sign) for one in (interval, alarm)
    )
    worsening, allowed = worsening._replace(low=alarm.low), tolerance_of(metric, old_value, tolerance)
    judgement = judge(worsening, allowed)
    if judgement == "improvement" and alarm.high >= 0:
        judgement = "pass"
    if accepted and judgement in ("regression", "inconclusive"):
        # A count can be zero, and no share of that would accept anything.
        amount = accepted * max(abs(old_value), metric.floor if metric.kind == "count" else 0)
        beyond = judge(Interval(*(end - amount for end in worsening)), allowed)
        judgement = "pass" if beyond == "improvement" else beyond
    interval = _signed(worsening, sign)
    return Change(figure, metric, old_value, new_value, interval, allowed, judgement, worsening.value / allowed)


def _signed(interval: Interval, sign: int) -> Interval:
    return interval if sign > 0 else interval.flipped()


def is_worse_downwards(metric: Metric, change: float) -> bool:
    """Where neither direction is better, any change is for the worse."""
    return metric.better == "higher" or (metric.better == "neither" and change < 0)


def tolerance_of(metric: Metric, old: float, chosen: float | None = None) -> float:
    """In the figure's unit. A tighter one than the metric's own keeps the floor only of a count, which can be 0."""
    if chosen is not None:
        keeps_floor = chosen >= metric.tolerance or (metric.kind == "count" and metric.better != "higher")
        return max(chosen * abs(old), metric.floor if keeps_floor else 0, 1e-9)
    usual = max(metric.tolerance * abs(old), metric.floor, 1e-9)
    if metric.is_outcome_share and metric.better == "higher":
        return min(usual, OK_SHARE_TOLERANCE + FAILURES_TOLERANCE * (1 - old))
    return usual


def _estimate(
    metric: Metric, old: Samples, new: Samples, alpha: float, paired: bool, *, of_roots: bool = False
) -> tuple[float, float, Interval]:
    # The noise of a time or a rate grows with its size, so those are averaged on a log scale.
    on_log_scale = metric.kind != "count" and min(*old.values, *new.values) > 0
    olds, news = ([math.log(one) if on_log_scale else one for one in side.values] for side in (old, new))
    if paired:
        differences = [after - before for before, after in zip(olds, news, strict=True)]
        interval = crossover_interval(differences, old.went_first, alpha)
        if of_roots and metric.is_outcome_share:
            # Failures come in few and uneven numbers. Their square roots vary far less, and have the same signs.
            _, *ends = mean_interval([math.copysign(abs(one) ** 0.5, one) for one in differences], alpha)
            interval = Interval(interval.value, *(math.copysign(end**2, end) for end in ends))
    else:
        interval = difference_interval(olds, news, alpha)
    # The same as each side's mean, unless the order has been taken out.
    excess = (fmean(news) - fmean(olds) - interval.value) / 2 if paired and old.went_first else 0
    before, after = fmean(olds) + excess, fmean(news) - excess
    if on_log_scale:
        before, after = math.exp(before), math.exp(after)
        interval = Interval(*(before * math.expm1(end) if end < 50 else math.inf for end in interval))
    if metric.is_outcome_share and old.requests and new.requests:
        interval = interval.covering(share_difference_interval(before, old.requests, after, new.requests))
    return before, after, interval
