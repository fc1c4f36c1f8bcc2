"""How much of a figure's move between two runs the machine can explain, from what each trial measured of it."""

import math
from collections.abc import Sequence
from statistics import fmean, median

from scalelab.analysis.rule import NO_DRIFT, Drift
from scalelab.definition.metrics import Metric
from scalelab.results.format import Timing, Trial


def is_cpu_bound(metric: Metric, timing: Timing) -> bool:
    return metric.kind == "cpu" or (metric.kind == "timing" and timing == "cpu")


def drift_of(metric: Metric, value: float, old: Sequence[Trial], new: Sequence[Trial], timing: Timing) -> Drift:
    """`value` is the figure in the old run. Counts and memory do not depend on the machine's speed."""
    if metric.kind == "count" or metric.unit == "MB":
        return NO_DRIFT
    before, after = ([trial.machine for trial in trials if trial.machine] for trials in (old, new))
    if not before or not after:
        return Drift(math.inf, math.inf) if is_cpu_bound(metric, timing) else NO_DRIFT

    slower = max(1, max(one.probe_us for one in after) / min(one.probe_us for one in before))
    faster = min(1, min(one.probe_us for one in after) / max(one.probe_us for one in before))
    # Time spent waiting does not follow the CPU's speed. The old run says how much was, so no change excuses itself.
    cpu_share = 1 if metric.kind == "cpu" else fmean(one.cpu_share for one in before)
    shortest, longest = (1 + cpu_share * (factor - 1) for factor in (faster, slower))
    if metric.unit not in ("ms", "us", "s"):
        return Drift(value * (1 - 1 / longest), value * (1 / shortest - 1))
    # Latency also holds the time that the generator itself waited for a core.
    lag_ms = _lag_ms(new) - _lag_ms(old) if metric.unit == "ms" else 0
    return Drift(value * (1 - shortest) + max(0, -lag_ms), value * (longest - 1) + max(0, lag_ms))


def _lag_ms(trials: Sequence[Trial]) -> float:
    return median(trial.send_lag_p99_ms or 0 for trial in trials)
