"""What the gate judges of one benchmark: its figures with their tolerances, and its invariants."""

import math
from collections.abc import Mapping, Sequence

from scalelab.analysis.evidence import Evidence
from scalelab.analysis.examples import example_of
from scalelab.analysis.figures import measure
from scalelab.analysis.resampling import CPU_TIMES
from scalelab.analysis.verdicts import expects_failure, states_invariant
from scalelab.definition.experiment import Arm, Experiment
from scalelab.definition.faults import POSTGRES
from scalelab.definition.metrics import Figure, figure_of, metric_of
from scalelab.errors import CannotMeasure

USUAL_METRICS = ("cpu_us_per_request", "goodput_rps", "ok_p50_ms", "ok_p95_ms", "memory_mb", "ok_share")
# Amounts per request are counted from idle to idle, which makes them exact. No file's phase can have this name.
WHOLE = "*"


class Criteria:
    def __init__(self, experiment: Experiment, arms: Sequence[Arm], cpu_tolerance: float | None) -> None:
        """`arms` has each side's, the base's first. Only what all of them have can be compared."""
        arm = arms[0]
        self.declared = {name: one for name, one in arm.declared.items() if all(name in each.declared for each in arms)}
        self.may_fail = bool(arm.faults) or expects_failure(arm.name, experiment.metadata)
        self._phases = experiment.phases | {WHOLE: (-math.inf, math.inf)}
        self._invariants = [
            claim
            for claim in experiment.claims
            if claim.subject.arm == arm.name and states_invariant(claim, metric_of(claim.subject.figure, arm.declared))
        ]
        queries = ["db_queries_per_request"] if all(POSTGRES in each.targets for each in arms) else []
        chosen = {metric: percent / 100 for metric, percent in experiment.tolerance_percent.items()}
        self.tolerances: dict[str, float | None] = {
            **dict.fromkeys([*USUAL_METRICS, *queries, *self.declared]),
            **chosen,
        }
        self.tolerances |= {key: cpu_tolerance for key in self.tolerances if cpu_tolerance and key in CPU_TIMES}
        # The percentiles of a mix hide a request that is rare.
        names = [*arm.load.names, *arm.load.flow_kinds] if len(arm.load.names) > 1 else []
        self.tolerances |= {Figure("ok_p50_ms", request=name).key: chosen.get("ok_p50_ms") for name in names}

        judged = [figure_of(key) for key in self.tolerances]
        judged = [one._replace(phase=WHOLE) if one.metric.endswith("per_request") else one for one in judged]
        self.cpu_figures = tuple(one for one in judged if metric_of(one.metric, arm.declared).unit == "us")
        self.figures = (*judged, Figure("answered_share"), *(figure_of(one.subject.figure) for one in self._invariants))

    def values_in(self, evidence: Evidence, figures: Sequence[Figure] = ()) -> dict[str, float]:
        measured = measure(evidence, figures or self.figures, self._phases)
        for key, reason in measured.missing.items():
            raise CannotMeasure(f"{figure_of(key).metric} is missing: {reason}")
        return {key.removesuffix(f"@{WHOLE}"): value for key, value in measured.values.items()}

    def broken_in(self, evidence: Evidence) -> Mapping[str, str]:
        """The invariants that it breaks, each with an example."""
        broken = {}
        for claim in self._invariants:
            figure = figure_of(claim.subject.figure)
            if measure(evidence, [figure], self._phases).values.get(figure.key, -math.inf) > (claim.at_most or 0):
                broken[claim.text] = "\n".join(example_of(evidence, figure, self._phases))
        return broken
