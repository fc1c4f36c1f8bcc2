"""An experiment file's claims, in the gate: the change may not break one that the base keeps."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from statistics import fmean

from msgspec.structs import replace

from scalelab.analysis.evidence import Evidence
from scalelab.analysis.examples import example_of
from scalelab.analysis.figures import measure
from scalelab.analysis.sequential import MIN_ROUNDS, Criterion
from scalelab.analysis.verdicts import states_invariant
from scalelab.definition.experiment import Arm, Experiment
from scalelab.definition.metrics import figure_of, metric_of
from scalelab.results.format import Claim, Operand

# By side and figure, the values so far. The benchmarks of one experiment share it, for the claims that compare arms.
SeenValues = defaultdict[tuple[str, Operand], list[float]]


class Claims:
    def __init__(self, experiment: Experiment, arm: Arm, seen: SeenValues) -> None:
        self._arm, self._phases, self._seen = arm, experiment.phases, seen
        own = [one for one in experiment.claims if arm.name in (one.subject.arm, one.over and one.over.arm)]
        self._invariants = [one for one in own if states_invariant(one, metric_of(one.subject.figure, arm.declared))]
        self._bounded = {f"claim: {one.text}": one for one in own if one not in self._invariants}

    @property
    def criteria(self) -> Iterator[tuple[str, Criterion]]:
        for key, claim in self._bounded.items():
            metric = metric_of(claim.subject.figure, self._arm.declared)
            low = -math.inf if claim.at_least is None else claim.at_least
            bounds = (low, math.inf if claim.at_most is None else claim.at_most)
            metric, request = (
                replace(metric, unit="ratio") if claim.over else metric,
                figure_of(claim.subject.figure).request,
            )
            yield key, Criterion(metric, patience=MIN_ROUNDS, request=request, bounds=bounds)

    def values_in(self, evidence: Evidence, side: str) -> dict[str, float]:
        """What each claim bounds. For another arm's figure it takes this side's mean so far."""
        measured = measure(evidence, self._arm.named_figures, self._phases).values
        own = {Operand(self._arm.name, key): value for key, value in measured.items()}
        for operand, value in own.items():
            self._seen[side, operand].append(value)
        others = {
            one: fmean(seen) for (whose, one), seen in self._seen.items() if whose == side and one.arm != self._arm.name
        }
        values = {key: _bounded_by(claim, others | own) for key, claim in self._bounded.items()}
        return {key: value for key, value in values.items() if value is not None}

    def broken_in(self, evidence: Evidence) -> Mapping[str, str]:
        """The invariants that it breaks, each with an example."""
        broken = {}
        for claim in self._invariants:
            figure = figure_of(claim.subject.figure)
            if measure(evidence, [figure], self._phases).values.get(figure.key, -math.inf) > (claim.at_most or 0):
                broken[claim.text] = "\n".join(example_of(evidence, figure, self._phases))
        return broken


def _bounded_by(claim: Claim, values: Mapping[Operand, float]) -> float | None:
    value, divisor = values.get(claim.subject), values.get(claim.over) if claim.over else 1
    return value / divisor if value is not None and divisor else None
