"""Find the highest rate that holds: grow until one fails, then halve the gap."""

import math
from collections.abc import Callable

FIRST_RPS, LEAST_RPS, MOST_RPS = 10, 1, 100_000
GROWTH = 4
PRECISION = 1.05


def search(holds: Callable[[float], bool]) -> float:
    """Returns 0 if not even the least rate holds."""
    good, bad, rate = 0.0, math.inf, float(FIRST_RPS)
    while True:
        good, bad = (rate, bad) if holds(rate) else (good, rate)
        if good >= MOST_RPS or bad <= max(LEAST_RPS, good * PRECISION):
            return good
        if math.isinf(bad):
            rate = min(MOST_RPS, good * GROWTH)
        else:
            rate = float(f"{math.sqrt(good * bad):.3g}") if good else max(LEAST_RPS, bad / GROWTH)
