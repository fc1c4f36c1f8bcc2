"""Intervals from the spread between trials, and from the number of requests."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from scipy.special import betaincinv, stdtrit

ALPHA = 0.05


class Interval(NamedTuple):
    """With one sample there is no spread to go by, and the ends are infinite."""

    value: float
    low: float
    high: float

    def flipped(self) -> "Interval":  # noqa: UP037 (any edit restarts the catalogue)
        return Interval(-self.value, -self.high, -self.low)

    def covering(self, other: "Interval") -> "Interval":  # noqa: UP037 (any edit restarts the catalogue)
        return Interval(self.value, min(self.low, other.low), max(self.high, other.high))


def significant(value: float, digits: int = 3) -> float:
    rounded = float(f"{value:.{digits}g}")
    return int(rounded) if rounded.is_integer() else rounded


def digits_for(value: float, *bounds: float) -> int:
    """Three, or as many as it takes to tell a value from each bound that it is not equal to."""

    def sides(number: float) -> list[int]:
        return [(number > bound) - (number < bound) for bound in bounds]

    return next((digits for digits in range(3, 12) if sides(significant(value, digits)) == sides(value)), 12)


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


def crossover_interval(differences: Sequence[float], orders: Sequence[bool], alpha: float = ALPHA) -> Interval:
    """For paired differences, with which side went first in each. Where that plainly matters, it is taken out."""
    groups = [
        [one for one, order in zip(differences, orders, strict=False) if order == wanted] for wanted in (False, True)
    ]
    if min(map(len, groups)) < 2 or (effect := difference_interval(groups[0], groups[1])).low <= 0 <= effect.high:
        return mean_interval(differences, alpha)
    # The sum of the two groups' means has the same spread as their difference.
    total = difference_interval([-one for one in groups[0]], groups[1], alpha)
    return Interval(*(end / 2 for end in total))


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


def share_interval(share: float, requests: int) -> Interval:
    """Clopper and Pearson's. It takes requests as independent, so it is only the least that the true one can be."""
    hits, misses = share * requests, (1 - share) * requests
    low = float(betaincinv(hits, misses + 1, ALPHA / 2)) if hits > 0 else 0
    high = float(betaincinv(hits + 1, misses, 1 - ALPHA / 2)) if misses > 0 else 1
    return Interval(share, low, high)


def share_difference_interval(old: float, old_requests: int, new: float, new_requests: int) -> Interval:
    """Newcombe's, for new less old."""
    before, after = share_interval(old, old_requests), share_interval(new, new_requests)
    down, up = math.hypot(new - after.low, before.high - old), math.hypot(after.high - new, old - before.low)
    return Interval(new - old, new - old - down, new - old + up)


def requests_to_show(rare_share: float) -> int:
    """The fewest requests, with no case among them, that show a kind of case to be rarer than this."""
    return math.ceil(math.log(ALPHA / 2) / math.log1p(-rare_share))
