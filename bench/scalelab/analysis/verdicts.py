"""From trials to a summary: each figure's interval, and each claim's verdict."""

import math
from collections.abc import Sequence
from statistics import fmean

from scalelab.analysis.statistics import (
    Interval,
    digits_for,
    mean_interval,
    requests_to_show,
    scale_interval,
    share_interval,
    significant,
)
from scalelab.definition.metrics import Metric
from scalelab.errors import worst
from scalelab.results.format import Claim, Estimate, Judged, Metadata, Operand, Summary, Trials, Verdict


def summarise(trials: Trials) -> Summary:
    arms: dict[str, dict[str, Estimate]] = {arm: {} for arm in trials.metadata.arms}
    for arm, figures in arms.items():
        for key in trials.figures_of(arm):
            operand, metric = Operand(arm, key), trials.metadata.metric(key)
            if samples := list(trials.samples(operand).values()):
                requests = trials.requests_behind(operand) if metric.is_outcome_share else 0
                figures[key] = Estimate(**_rounded(_interval(samples, metric.unit, requests), metric.unit))
    return Summary(
        schema_version=trials.schema_version,
        experiment=trials.experiment,
        claims=[judge(claim, trials) for claim in trials.metadata.claims],
        arms=arms,
        title=trials.metadata.title,
        definition=trials.definition,
        tools=trials.tools,
    )


def verdict_of(trials: Trials, summary: Summary) -> str:
    """Of a run by itself. With no claim judged, it was only measured."""
    verdicts = ["passed" if claim.verdict == "holds" else claim.verdict for claim in summary.claims]
    return worst([*verdicts, "invalid" if trials.invalid or unanswered_arms(trials) else "measured"])


def unanswered_arms(trials: Trials) -> list[str]:
    """The arms with a trial in which no request was answered, though no claim expects them to fail."""
    return [
        arm
        for arm in trials.metadata.arms
        if not expects_failure(arm, trials.metadata)
        and any(trial.counts and not trial.counts["ok"] + trial.counts["degraded"] for trial in trials.valid(arm))
    ]


def expects_failure(arm: str, metadata: Metadata) -> bool:
    for claim in metadata.claims:
        metric = metadata.metric(claim.subject.figure)
        if claim.subject.arm != arm or not (metric.is_outcome_share or metric.name == "goodput_rps"):
            continue
        if metric.better == "higher" and not claim.at_least and claim.at_most is not None:
            if claim.at_most < 1 or metric.unit != "share":
                return True
        elif metric.better == "lower" and claim.at_least and metric.name != "degraded_share":
            return True
    return False


def states_invariant(claim: Claim, metric: Metric) -> bool:
    """It bounds, in every trial, something that must not happen."""
    return (
        metric.invariant and not claim.over and claim.at_most is not None and (claim.every_trial or not claim.at_most)
    )


def judge(claim: Claim, trials: Trials) -> Judged:
    metric, samples = trials.metadata.metric(claim.subject.figure), trials.claimed(claim)
    unit = "ratio" if claim.over else metric.unit
    low = -math.inf if claim.at_least is None else claim.at_least
    high = math.inf if claim.at_most is None else claim.at_most
    skipped, theory = trials.quick and claim.timing, claim.theory and significant(claim.theory)
    counts_requests = metric.is_outcome_share and not claim.over and not claim.descriptive
    requests = trials.requests_behind(claim.subject)
    # No sample can show that a share is exactly all or none, so such a claim is about the requests that were made.
    is_invariant = claim.every_trial or (counts_requests and bool(requests) and (low == 1 or high == 0))
    if states_invariant(claim, metric):
        in_invalid = (trial for trial in trials.trials if trial.invalid and trial.arm == claim.subject.arm)
        samples += [
            value for trial in in_invalid if (value := trial.figures.get(claim.subject.figure, -math.inf)) > high
        ]
        is_invariant = True
    if not samples:
        return Judged(claim=claim.text, theory=theory, verdict="not judged" if skipped else "inconclusive")

    if is_invariant or trials.quick:
        furthest = max(samples, key=lambda sample: max(low - sample, sample - high))
        interval = Interval(furthest, furthest, furthest)
        shown = {"value": _rounded(interval, unit, low, high)["value"]}
    else:
        interval = _interval(samples, unit, requests if counts_requests else 0)
        shown = _rounded(interval, unit, low, high)
    verdict: Verdict = "refuted" if interval.high < low or interval.low > high else "inconclusive"
    if low <= interval.low and interval.high <= high:
        verdict = "holds"

    needed = _requests_needed(claim, trials) if verdict != "refuted" else None
    # A round that is invalid, or lacks the figure, might have been the one to refute it.
    incomplete = trials.invalid or len(samples) < len({trial.round for trial in trials.trials})
    if needed:
        verdict = "not judged" if trials.quick else "inconclusive"
    elif verdict == "holds" and (incomplete or claim.subject.arm in unanswered_arms(trials)):
        verdict = "inconclusive"
    verdict = "not judged" if skipped else verdict
    return Judged(claim=claim.text, **shown, theory=theory, verdict=verdict, requests_needed=needed)


def _requests_needed(claim: Claim, trials: Trials) -> int | None:
    """The fewest with which it could hold, if a figure in it rests on fewer."""
    metric = trials.metadata.metric(claim.subject.figure)
    if metric.is_outcome_share and not claim.over and not claim.descriptive:
        rarest = min(1 - (claim.at_least or 0), 1 if claim.at_most is None else claim.at_most)
    else:
        rarest = 1 - (metric.quantile or 1)
    needed = requests_to_show(rarest) if 0 < rarest < 1 else 0
    made = min(trials.requests_behind(operand) for operand in (claim.subject, claim.over) if operand)
    return needed if 0 < made < needed else None


def _interval(samples: Sequence[float], unit: str, requests: int) -> Interval:
    """`requests` is the number behind a share. Trials that agree do not make it surer than that number does."""
    interval = (scale_interval if unit in ("ms", "us", "ratio") else mean_interval)(samples)
    if len(samples) == 1:
        return interval
    if requests:
        interval = interval.covering(share_interval(fmean(samples), requests))
    low = interval.low if min(samples) < 0 else max(0, interval.low)
    return Interval(interval.value, low, min(1 if unit == "share" else math.inf, interval.high))


def _rounded(interval: Interval, unit: str, *bounds: float) -> dict[str, float]:
    limits = (*bounds, 1) if unit == "share" else bounds
    ends = interval._asdict().items()
    return {name: significant(end, digits_for(end, *limits)) for name, end in ends if math.isfinite(end)}
