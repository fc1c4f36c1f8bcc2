"""A gate's ratios, as they are recorded."""

import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from scalelab.analysis.equal_speed import TWIN
from scalelab.analysis.statistics import significant
from scalelab.gate.runner import BenchmarkState
from scalelab.gate.verdict import GateFindings
from scalelab.results.format import SCHEMA_VERSION, Drift, Ratio


def drift_of(states: Sequence[BenchmarkState], findings: GateFindings, testbed: str) -> Drift:
    return Drift(
        schema_version=SCHEMA_VERSION,
        time=f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        base=findings.release or findings.base[:12],
        commit=findings.head,
        testbed=testbed,
        verdict=findings.verdict,
        ratios=[ratio for state in states if not state.outcome for ratio in _ratios(state)],
    )


def _ratios(state: BenchmarkState) -> Iterator[Ratio]:
    for key, change in state.test.changes.items():
        if change.old > 0 and not state.test.criteria[key].bounds and not key.endswith(TWIN):
            low, high = (1 + end / change.old for end in change.interval[1:])
            yield Ratio(
                benchmark=state.benchmark.name,
                figure=key,
                better=change.metric.better,
                value=significant(change.new / change.old, 4),
                low=significant(low, 4) if math.isfinite(low) else None,
                high=significant(high, 4) if math.isfinite(high) else None,
                tolerance=significant(change.tolerance / change.old),
                accepted=significant(state.test.accepted.get(key, 0)),
                verdict=change.judgement,
            )
