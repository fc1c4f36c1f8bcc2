"""Boil a trial's evidence down to the record that is stored."""

import math
from collections.abc import Iterable

import msgspec
import numpy as np

from scalelab.analysis.evidence import Evidence
from scalelab.analysis.figures import cpu_share, measure
from scalelab.analysis.history import OK, Floats, History, Window, inside
from scalelab.analysis.statistics import significant
from scalelab.definition.faults import replica
from scalelab.definition.metrics import OUTCOMES, TIMED, Figure
from scalelab.results.format import BUCKET_GROWTH, Failure, Machine, Timeline, Trial

STEPS_S = (0.1, 0.2, 0.25, 0.5, 1, 2, 5, 10, 20, 30, 60)
MAX_STEPS = 60


def digest(evidence: Evidence, figures: Iterable[Figure], phases: dict[str, Window], trial: Trial) -> Trial:
    """`trial` holds what is known without the evidence: its arm, round, seed and send lag, and why it is invalid."""
    measured = measure(evidence, figures, phases)
    history, window = evidence.history, (0, evidence.load.measured_s)
    due = inside(history.due_s, window)
    replied = due & ~np.isnan(history.done_s)
    latencies_ms = {name: history.latency_ms(replied & history.ended(name)) for name in TIMED if name in OUTCOMES}
    replies = np.bincount(history.replica[due], minlength=evidence.replicas + 1)
    shards = {name: round(counter.within(window)) for name, counter in evidence.counters_of("reads").items()}
    probe_us = evidence.probe_us
    return msgspec.structs.replace(
        trial,
        invalid=trial.invalid or (None if due.any() else "nothing was measured: no request was due"),
        # A share of ten million requests needs more than six digits.
        figures={key: significant(value, 9 if value < 1 else 6) for key, value in measured.values.items()},
        missing=measured.missing,
        sample_sizes=measured.sample_sizes,
        failures=failures_in(evidence),
        machine=Machine(significant(probe_us, 4), significant(cpu_share(evidence))) if probe_us else None,
        counts={name: int((due & history.ended(name)).sum()) for name in OUTCOMES},
        histograms={name: _histogram(values) for name, values in latencies_ms.items() if len(values)},
        timeline=_timeline(history, window[1]),
        spread={replica(n).name: int(count) for n, count in enumerate(replies) if n}
        | (shards if len(shards) > 1 else {}),
        faults=[(round(at_s, 2), text) for at_s, text in evidence.faults],
    )


def failures_in(evidence: Evidence) -> list[Failure]:
    """The measured requests that were not `ok`, counted by name, outcome and status."""
    history, names = evidence.history, evidence.load.names
    bad = inside(history.due_s, (0, evidence.load.measured_s)) & (history.outcome != OK)
    kinds = np.column_stack([history.kind[bad], history.outcome[bad], history.status[bad]])
    found = zip(*(column.tolist() for column in np.unique(kinds, axis=0, return_counts=True)), strict=True)
    return [Failure(names[kind], OUTCOMES[outcome], status or None, count) for (kind, outcome, status), count in found]


def _histogram(latencies_ms: Floats) -> list[int]:
    buckets = np.ceil(np.log(np.maximum(latencies_ms, 0.01)) / math.log(BUCKET_GROWTH)).astype(int)
    return [int(buckets.min()), *np.bincount(buckets - buckets.min()).tolist()]


def _timeline(history: History, duration_s: float) -> Timeline:
    step_s = next(step_s for step_s in STEPS_S if duration_s / step_s <= MAX_STEPS)
    steps = math.ceil(duration_s / step_s - 1e-9)
    due = inside(history.due_s, (0, duration_s))
    step = np.minimum(history.due_s / step_s + 1e-9, steps - 1).astype(np.int16)
    counts = {name: np.bincount(step[due & history.ended(name)], minlength=steps) for name in OUTCOMES}
    answered = due & history.ended("answered")
    latencies_ms, answered_step = history.latency_ms(answered), step[answered]
    by_step = (latencies_ms[answered_step == n] for n in range(steps))
    return Timeline(
        step_s=step_s,
        outcomes={name: values.tolist() for name, values in counts.items() if values.any()},
        answered_p95_ms=[significant(float(np.quantile(one, 0.95))) if len(one) else None for one in by_step],
    )
