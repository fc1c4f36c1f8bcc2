"""Intervals from the spread between trials, and the one rule that judges every comparison."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from scipy.special import stdtrit

ALPHA = 0.05
Judgement = Literal["regression", "improvement", "pass", "inconclusive"]


class Interval(NamedTuple):
    """With one sample there is no spread to go by, and the ends are infinite."""

    value: float
    low: float
    high: float


def significant(value: float, digits: int = 3) -> float:
    rounded = float(f"{value:.{digits}g}")
    return int(rounded) if rounded.is_integer() else rounded


def _mean_and_variance(samples: Sequence[float]) -> tuple[float, float]:
    """The mean, and the variance of that mean."""
    if min(samples) == max(samples):
        return samples[0], 0 if len(samples) > 1 else math.inf
    mean = math.fsum(samples) / len(samples)
    return mean, math.fsum((sample - mean) ** 2 for sample in samples) / (len(samples) - 1) / len(samples)


def _around(value: float, variance: float, freedom: float, alpha: float) -> Interval:
    half = float(stdtrit(freedom, 1 - alpha / 2)) * math.sqrt(variance) if 0 < variance < math.inf else variance
    return Interval(value, value - half, value + half)


def mean_interval(samples: Sequence[float], alpha: float = ALPHA) -> Interval:
    return _around(*_mean_and_variance(samples), len(samples) - 1, alpha)


def scale_interval(samples: Sequence[float], alpha: float = ALPHA) -> Interval:
    """For latencies and ratios, whose noise multiplies: the geometric mean. A zero makes it the plain mean."""
    if min(samples) <= 0 or min(samples) == max(samples):
        return mean_interval(samples, alpha)
    return Interval(*(math.exp(min(end, 700)) for end in mean_interval([math.log(x) for x in samples], alpha)))


def difference_interval(old: Sequence[float], new: Sequence[float], alpha: float = ALPHA) -> Interval:
    """Student's interval for new less old, for trials that were not run in pairs and vary alike."""
    (old_mean, old_variance), (new_mean, new_variance) = _mean_and_variance(old), _mean_and_variance(new)
    if min(len(old), len(new)) < 2:
        return Interval(new_mean - old_mean, -math.inf, math.inf)
    freedom = len(old) + len(new) - 2
    squares = old_variance * len(old) * (len(old) - 1) + new_variance * len(new) * (len(new) - 1)
    return _around(new_mean - old_mean, squares / freedom * (1 / len(old) + 1 / len(new)), freedom, alpha)


def scaled_difference_interval(old: Sequence[float], new: Sequence[float], alpha: float = ALPHA) -> Interval:
    """The same for figures whose noise grows with their size, such as latencies."""
    if min(*old, *new) <= 0:
        return difference_interval(old, new, alpha)
    logs = difference_interval([math.log(x) for x in old], [math.log(x) for x in new], alpha)
    return Interval(*(math.fsum(old) / len(old) * math.expm1(min(end, 50)) for end in logs))


def judge_change(worsening: Interval, tolerance: float) -> Judgement:
    """`worsening` is above zero where the new side is worse, and already allows for the number of comparisons."""
    if worsening.low > 0 and worsening.value >= tolerance / 2:
        return "regression"
    if worsening.high < 0 and worsening.value <= -tolerance / 2:
        return "improvement"
    return "pass" if worsening.high <= tolerance else "inconclusive"


def as_worsening(change: Interval, better: str) -> Interval:
    """Where neither direction is better, any change is for the worse."""
    flip = better == "higher" or (better == "neither" and change.value < 0)
    return Interval(-change.value, -change.high, -change.low) if flip else change
