"""Compare two runs of an experiment from different days."""

from dataclasses import dataclass
from statistics import fmean

from scalelab.analysis.statistics import (
    ALPHA,
    Interval,
    Judgement,
    as_worsening,
    difference_interval,
    judge_change,
    scaled_difference_interval,
)
from scalelab.definition.metrics import metric_of
from scalelab.errors import Exit
from scalelab.results.format import Claim, Operand, Trials

# Runs are compared a suite at a time, but an experiment's verdict must not depend on which others ran with it.
# So each is corrected as one of a suite this large.
SUITE_SIZE = 25
# A shared machine's own speed usually differs by less than this factor from one run to another.
DRIFT = 2
# A delay-bound latency also holds CPU time and waits for a core. That part drifts too, by up to these amounts.
MACHINE_MS = (10, 20)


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
    cpu_bound: bool
    # The latencies behind it moved by no more than their CPU-bound part may.
    slight: bool
    claimed: bool
    # Its claims ask only that it be bad, to show a failure.
    shows_failure: bool

    @property
    def suspicion(self) -> bool:
        """CPU time drifts from day to day, so only a side-by-side run can settle it. A ratio's arms share their day."""
        return self.slight or (self.cpu_bound and self.unit != "ratio")

    @property
    def doubtful(self) -> bool:
        """Worse by more than the tolerance, but too noisy to be sure of."""
        return self.judgement == "inconclusive" and self.severity > 1 and not self.shows_failure

    @property
    def may_be_drift(self) -> bool:
        return self.slight or (self.suspicion and self.old / DRIFT < self.new < self.old * DRIFT)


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

    @property
    def exit(self) -> Exit:
        doubt = any(one.doubtful and one.claimed and not (one.cpu_bound or one.slight) for one in self.changes)
        return Exit.REFUTED if self.regressed else Exit.INCONCLUSIVE if doubt else Exit.PASSED


def compare(old: Trials, new: Trials) -> Comparison:
    if old.definition != new.definition:
        return Comparison(new.experiment, [], ["its definition changed"])
    if old.quick or new.quick or old.invalid or new.invalid:
        return Comparison(new.experiment, [], ["one of the runs is quick or invalid"])
    claimed, others = _figures(new)
    # An experiment vouches that its claimed figures carry over to another machine, and no more than those.
    watched = claimed + others if old.testbed == new.testbed else claimed or others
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
            not_comparable += [f"{arm} {claim.subject.figure} was not measured in both"] * (claim in claimed)
        else:
            scaled = claim.over or metric.unit in ("ms", "us")
            change = (scaled_difference_interval if scaled else difference_interval)(before, after, alpha)
            tolerance = _tolerance(claim, old)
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
                    cpu_bound=cpu_bound,
                    slight=metric.unit == "ms" and not cpu_bound and _is_slight(claim, old, new),
                    claimed=claim in claimed or not claimed,
                    shows_failure=_shows_failure(claim, new),
                )
            )
    return Comparison(new.experiment, changes, not_comparable)


def _figures(trials: Trials) -> tuple[list[Claim], list[Claim]]:
    """The figures and ratios that claims use, and the other figures."""
    claims = trials.outline.claims
    claimed = dict.fromkeys(operand for claim in claims for operand in (claim.subject, claim.over) if operand)
    every = [Operand(arm, key) for arm in trials.outline.arms for key in trials.figures_of(arm)]
    return (
        [Claim(text="", subject=operand) for operand in claimed] + [claim for claim in claims if claim.over],
        [Claim(text="", subject=operand) for operand in every if operand not in claimed],
    )


def _is_slight(claim: Claim, old: Trials, new: Trials) -> bool:
    least, most = MACHINE_MS
    means = (
        [fmean(run.samples(operand).values()) for run in (old, new)]
        for operand in (claim.subject, claim.over)
        if operand
    )
    return all(abs(after - before) < min(most, max(least, min(before, after))) for before, after in means)


def _shows_failure(watched: Claim, trials: Trials) -> bool:
    own = [claim for claim in trials.outline.claims if claim.subject == watched.subject]
    if watched.over or not own or any(claim.over for claim in own):
        return False
    better = metric_of(watched.subject.figure).better
    return all(
        (better == "lower" and claim.at_most is None) or (better == "higher" and claim.at_least is None)
        for claim in own
    )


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
