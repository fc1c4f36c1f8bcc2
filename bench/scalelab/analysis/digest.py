"""Boil a trial's evidence down to the record that is stored."""

import math
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from scalelab.analysis.evidence import Evidence
from scalelab.analysis.figures import cpu_share, measure, view_of
from scalelab.analysis.history import NO_TEXT, OK, Floats, History, Window, inside
from scalelab.analysis.statistics import significant
from scalelab.definition.faults import replica
from scalelab.definition.metrics import OUTCOMES, TIMED, Figure
from scalelab.results.format import BUCKET_GROWTH, Failure, Machine, RequestCounts, Timeline, Trial

STEPS_S = (0.1, 0.2, 0.25, 0.5, 1, 2, 5, 10, 20, 30, 60)
MAX_STEPS = 60


def digest(
    evidence: Evidence, figures: Sequence[Figure], phases: dict[str, Window], trial: Trial, *, by_request: bool = False
) -> Trial:
    """`trial` holds what is known without the evidence: its arm, round, seed and send lag, and why it is invalid."""
    measured = measure(evidence, figures, phases)
    history, window = evidence.history, (0, evidence.load.measured_s)
    due = history.measured(window[1])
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
        counts={
            name: int((due & history.ended(name)).sum())
            for name in OUTCOMES
            if name != "skipped" or evidence.load.flows
        },
        requests=dict(requests_in(evidence)) if by_request else {},
        histograms={name: _histogram(values) for name, values in latencies_ms.items() if len(values)},
        timeline=_timeline(history, window[1]),
        spread={replica(n).name: int(count) for n, count in enumerate(replies) if n}
        | (shards if len(shards) > 1 else {}),
        faults=[(round(at_s, 2), text) for at_s, text in evidence.faults],
    )


def failures_in(evidence: Evidence) -> list[Failure]:
    """The measured requests that were not `ok`, counted by name, outcome, status and reason."""
    history, names, mix = evidence.history, evidence.load.names, evidence.load.mix
    bad = history.measured(evidence.load.measured_s) & (history.outcome != OK)
    cause = np.zeros_like(history.outcome) if history.cause is None else history.cause

    def reason(kind: int, cause: int) -> str:
        if cause in (0, NO_TEXT):
            return "no expect_text" if cause else ""
        return f"no value for `{list(mix[kind].save)[cause - 1]}`"

    kinds = np.column_stack([history.kind[bad], history.outcome[bad], history.status[bad], cause[bad]])
    found = zip(*(column.tolist() for column in np.unique(kinds, axis=0, return_counts=True)), strict=True)
    return [
        Failure(names[kind], OUTCOMES[outcome], status or None, count, reason(kind, cause))
        for (kind, outcome, status, cause), count in found
    ]


def requests_in(evidence: Evidence) -> Iterator[tuple[str, RequestCounts]]:
    load, names = evidence.load, evidence.load.names
    listed = [(name, "") for name in names[: len(load.single_requests)]]
    for flow, kinds in load.flow_kinds.items():
        listed += [(flow, ""), *((names[kind], flow) for kind in kinds)]
    for name, flow in listed:
        view = view_of(evidence, Figure("requests", request=name), {})
        history = view.evidence.history
        outcomes = np.bincount(history.outcome[view.due], minlength=len(OUTCOMES)).tolist()
        statuses = [] if name in load.flow_kinds else np.bincount(history.status[view.due]).tolist()
        yield (
            name,
            RequestCounts(
                outcomes={outcome: count for outcome, count in zip(OUTCOMES, outcomes, strict=True) if count},
                statuses={status: count for status, count in enumerate(statuses) if status and count},
                flow=flow,
            ),
        )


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
