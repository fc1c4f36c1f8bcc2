"""From saved histories to trials, and to an example of each broken invariant."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from scalelab.analysis.digest import digest
from scalelab.analysis.examples import example_of
from scalelab.definition.experiment import Arm, Experiment
from scalelab.definition.metrics import figure_of
from scalelab.results import histories
from scalelab.results.format import Summary, Trial


def trial_from(path: Path, experiment: Experiment, arm: Arm) -> Trial:
    evidence, trial = histories.load(path, arm)
    return digest(evidence, arm.figures, experiment.phases, trial, by_request=arm.by_request)


def examples(experiment: Experiment, summary: Summary, saved: Sequence[tuple[Trial, Path]]) -> Iterator[str]:
    for claim, judged in zip(experiment.claims, summary.claims, strict=True):
        arm, key = claim.subject.arm, claim.subject.figure
        metric = experiment.metadata.metric(key)
        too_many = claim.at_most is not None and metric.better == "lower"
        too_few = claim.at_least is not None and metric.better == "higher" and metric.is_outcome_share
        own = [(trial, path) for trial, path in saved if trial.arm == arm and key in trial.figures]
        if judged.verdict != "refuted" or claim.over or not own or not (too_many or too_few):
            continue
        trial, path = (max if too_many else min)(own, key=lambda pair: pair[0].figures[key])
        evidence, _ = histories.load(path, next(one for one in experiment.arms if one.name == arm))
        if lines := example_of(evidence, figure_of(key), experiment.phases):
            yield "\n".join([f"\nAn example of {key} in arm `{arm}`, round {trial.round}: {lines[0]}", *lines[1:]])
