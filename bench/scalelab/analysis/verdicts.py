"""From trials to a summary: each figure's interval, and each claim's verdict."""

import math
from collections.abc import Sequence

from scalelab.analysis.statistics import Interval, mean_interval, scale_interval, significant
from scalelab.definition.metrics import metric_of
from scalelab.errors import Exit, worst
from scalelab.results.format import SCHEMA_VERSION, Claim, Estimate, Judged, Operand, Summary, Trials, Verdict

EXITS = {"refuted": Exit.REFUTED, "inconclusive": Exit.INCONCLUSIVE}


def summarise(trials: Trials) -> Summary:
    arms: dict[str, dict[str, Estimate]] = {arm: {} for arm in trials.outline.arms}
    for arm, figures in arms.items():
        for key in trials.figures_of(arm):
            if samples := list(trials.samples(Operand(arm, key)).values()):
                figures[key] = Estimate(**_rounded(_interval(samples, metric_of(key).unit)))
    return Summary(
        schema_version=SCHEMA_VERSION,
        experiment=trials.experiment,
        claims=[judge(claim, trials) for claim in trials.outline.claims],
        arms=arms,
        title=trials.outline.title,
        definition=trials.definition,
        tools=trials.tools,
    )


def exit_code(trials: Trials, summary: Summary) -> Exit:
    codes = [EXITS.get(claim.verdict, Exit.PASSED) for claim in summary.claims]
    return worst([*codes, Exit.NOT_MEASURED if trials.invalid else Exit.PASSED])


def judge(claim: Claim, trials: Trials) -> Judged:
    samples = trials.claimed(claim)
    skipped = trials.quick and claim.timing
    theory = claim.theory and significant(claim.theory)
    if not samples:
        return Judged(claim=claim.text, theory=theory, verdict="not judged" if skipped else "inconclusive")

    low = -math.inf if claim.at_least is None else claim.at_least
    high = math.inf if claim.at_most is None else claim.at_most
    verdict: Verdict
    if claim.every_trial or trials.quick:
        furthest = max(samples, key=lambda sample: max(low - sample, sample - high))
        shown = {"value": significant(furthest)}
        verdict = "holds" if low <= furthest <= high else "refuted"
    else:
        interval = _interval(samples, "ratio" if claim.over else metric_of(claim.subject.figure).unit)
        shown = _rounded(interval)
        if low <= interval.low and interval.high <= high:
            verdict = "holds"
        else:
            verdict = "refuted" if interval.high < low or interval.low > high else "inconclusive"
    # A round that is invalid, or lacks the figure, might have been the one to refute it.
    if verdict == "holds" and (trials.invalid or len(samples) < len({trial.round for trial in trials.trials})):
        verdict = "inconclusive"
    return Judged(claim=claim.text, **shown, theory=theory, verdict="not judged" if skipped else verdict)


def _interval(samples: Sequence[float], unit: str) -> Interval:
    interval = (scale_interval if unit in ("ms", "us", "ratio") else mean_interval)(samples)
    if len(samples) == 1:
        return interval
    return Interval(interval.value, max(0, interval.low), min(1 if unit == "share" else math.inf, interval.high))


def _rounded(interval: Interval) -> dict[str, float]:
    return {name: significant(end) for name, end in interval._asdict().items() if math.isfinite(end)}
