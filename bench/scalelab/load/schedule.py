"""When requests arrive, or when users join and leave. Times are seconds from the start of warm-up."""

import math
from collections.abc import Iterator

import numpy as np

from scalelab.analysis.history import Floats
from scalelab.definition.workload import Load


def _segments(load: Load) -> Iterator[tuple[float, float, float, float]]:
    """Start, duration, and the level at each end. Warm-up runs at the level that the first stage begins with."""
    first = load.all_stages[0]
    start_s, level = load.warmup_s, 0 if first.ramp else first.level
    if load.warmup_s:
        yield 0, load.warmup_s, level, level
    for stage in load.all_stages:
        yield start_s, stage.duration_s, level if stage.ramp else stage.level, stage.level
        start_s, level = start_s + stage.duration_s, stage.level


def arrivals_s(load: Load, random: np.random.Generator) -> Floats:
    """Arrival k comes when the area under the rate's curve reaches k or, for Poisson, a sum of k random steps."""
    segments = list(_segments(load))
    areas = np.cumsum([0, *(duration_s * (low + high) / 2 for _, duration_s, low, high in segments)])
    marks: Floats
    if load.arrivals == "poisson":
        marks = np.sort(random.uniform(0, areas[-1], random.poisson(areas[-1])))
    else:
        marks = np.arange(math.ceil(areas[-1] - 1e-6), dtype=float)
    edges = np.searchsorted(marks, areas - 1e-6)
    for n, (start_s, duration_s, low, high) in enumerate(segments):
        own = slice(edges[n], edges[n + 1])
        area, slope = np.maximum(marks[own] - areas[n], 0), (high - low) / duration_s
        # The root of low t + slope t²/2 = area, in the form that also holds for no slope.
        marks[own] = start_s + 2 * area / np.maximum(low + np.sqrt(np.maximum(low**2 + 2 * slope * area, 0)), 1e-12)
    return marks[: edges[-1]]


def joins_and_leaves_s(load: Load) -> tuple[Floats, Floats]:
    joins_s, leaves_s, users = [], [], 0.0
    for start_s, duration_s, low, high in _segments(load):
        # Users who all joined in the same instant would march in step.
        stagger_s = max(0.001, load.think_ms / 1000, load.warmup_s * 2 / 3 if start_s == 0 else 0)
        spread_s = duration_s if low != high else min(duration_s, stagger_s)
        steps = np.linspace(0, spread_s, int(abs(high - users)), endpoint=False)
        if high > users:
            joins_s += (start_s + steps).tolist()
        else:
            leaves_s += (start_s + steps * (low != high)).tolist()
        users = high
    return np.array(joins_s, dtype=float), np.array(leaves_s, dtype=float)
