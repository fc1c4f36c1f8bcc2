"""Compare two runs of an experiment from different days, on the figures that its claims use."""

from dataclasses import dataclass
from statistics import fmean

from scalelab.analysis.statistics import ALPHA, Interval, Judgement, as_worsening, difference_interval, judge_change
from scalelab.definition.metrics import metric_of
from scalelab.results.format import Operand, Trials

# Runs are compared a suite at a time, but an experiment's verdict must not depend on which others ran with it.
# So each is corrected as one of a suite this large.
SUITE_SIZE = 25


@dataclass(frozen=True)
class Change:
    experiment: str
    arm: str
    figure: str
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
    for operand in watched:
        metric = metric_of(operand.figure)
        cpu_bound = metric.kind == "cpu" or (metric.kind == "timing" and new.outline.timing == "cpu")
        before, after = (list(side.samples(operand).values()) for side in (old, new))
        if cpu_bound and old.testbed != new.testbed:
            not_comparable.append(f"{operand} is CPU-bound, and the testbeds differ")
        elif not before or not after:
            not_comparable.append(f"{operand} was not measured in both")
        else:
            change = difference_interval(before, after, alpha)
            tolerance = max(metric.tolerance * fmean(before), metric.floor, 1e-9)
            worsening = as_worsening(change, metric.better)
            changes.append(
                Change(
                    new.experiment,
                    *(operand.arm, operand.figure, fmean(before), fmean(after)),
                    change,
                    judge_change(worsening, tolerance),
                    severity=worsening.value / tolerance,
                    suspicion=cpu_bound,
                )
            )
    return Comparison(new.experiment, changes, not_comparable)


def _watched(trials: Trials) -> list[Operand]:
    """The figures that claims use or, with no claims, all of them."""
    claimed = [operand for claim in trials.outline.claims for operand in (claim.subject, claim.over) if operand]
    every = [Operand(arm, key) for arm in trials.outline.arms for key in trials.figures_of(arm)]
    return list(dict.fromkeys(claimed or every))
