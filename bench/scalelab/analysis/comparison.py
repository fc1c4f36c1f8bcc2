"""Compare two runs of an experiment from different days, on the figures that its claims use."""

from dataclasses import dataclass
from statistics import fmean

from scalelab.analysis.statistics import ALPHA, Interval, Judgement, as_worsening, difference_interval, judge_change
from scalelab.definition.metrics import metric_of
from scalelab.results.format import Claim, Operand, Trials

# Runs are compared a suite at a time, but an experiment's verdict must not depend on which others ran with it.
# So each is corrected as one of a suite this large.
SUITE_SIZE = 25


@dataclass(frozen=True)
class Change:
    experiment: str
    arm: str
    figure: str
    unit: str
    old: float
    new: float
    change: Interval
    judgement: Judgement
    # In tolerances, and above zero where worse.
    severity: float
    # CPU-bound figures drift from day to day. Only a side-by-side run can settle a change in one.
    suspicion: bool


@dataclass(frozen=True)
class Comparison:
    experiment: str
    changes: list[Change]
    not_comparable: list[str]

    @property
    def moved(self) -> list[Change]:
        return [change for change in self.changes if change.judgement in ("regression", "improvement")]

    @property
    def regressed(self) -> bool:
        return any(change.judgement == "regression" and not change.suspicion for change in self.changes)


def compare(old: Trials, new: Trials) -> Comparison:
    if old.definition != new.definition:
        return Comparison(new.experiment, [], ["its definition changed"])
    if old.quick or new.quick or old.invalid or new.invalid:
        return Comparison(new.experiment, [], ["one of the runs is quick or invalid"])
    watched = _watched(new)
    alpha = ALPHA / max(1, len(watched)) / SUITE_SIZE
    changes, not_comparable = [], []
    for claim in watched:
        metric = metric_of(claim.subject.figure)
        arm = f"{claim.subject.arm} over {claim.over.arm}" if claim.over else claim.subject.arm
        cpu_bound = metric.kind == "cpu" or (metric.kind == "timing" and new.outline.timing == "cpu")
        before, after = old.claimed(claim), new.claimed(claim)
        if cpu_bound and old.testbed != new.testbed:
            not_comparable.append(f"{arm} {claim.subject.figure} is CPU-bound, and the testbeds differ")
        elif not before or not after:
            not_comparable.append(f"{arm} {claim.subject.figure} was not measured in both")
        else:
            change, tolerance = difference_interval(before, after, alpha), _tolerance(claim, old)
            worsening = as_worsening(change, _better(claim))
            changes.append(
                Change(
                    experiment=new.experiment,
                    arm=arm,
                    figure=claim.subject.figure,
                    unit="ratio" if claim.over else metric.unit,
                    old=fmean(before),
                    new=fmean(after),
                    change=change,
                    judgement=judge_change(worsening, tolerance),
                    severity=worsening.value / tolerance,
                    # Both sides of a ratio were measured on the same day.
                    suspicion=cpu_bound and not claim.over,
                )
            )
    return Comparison(new.experiment, changes, not_comparable)


def _watched(trials: Trials) -> list[Claim]:
    """The claimed ratios, and the figures that claims use or, with no claims, all figures."""
    claims = trials.outline.claims
    claimed = [operand for claim in claims for operand in (claim.subject, claim.over) if operand]
    every = [Operand(arm, key) for arm in trials.outline.arms for key in trials.figures_of(arm)]
    figures = [Claim(text="", subject=operand) for operand in dict.fromkeys(claimed or every)]
    return figures + [claim for claim in claims if claim.over]


def _better(claim: Claim) -> str:
    if claim.over is None:
        return metric_of(claim.subject.figure).better
    return "lower" if claim.at_least is None else "higher" if claim.at_most is None else "neither"


def _tolerance(claim: Claim, old: Trials) -> float:
    """A ratio may move by as much as either of its figures may."""
    metric = metric_of(claim.subject.figure)

    def own(operand: Operand) -> tuple[float, float]:
        value = fmean(old.samples(operand).values())
        return value, max(metric.tolerance * value, metric.floor, 1e-9)

    value, tolerance = own(claim.subject)
    if claim.over is None:
        return tolerance
    divisor, divisor_tolerance = own(claim.over)
    return max(tolerance, value * divisor_tolerance / divisor) / divisor
