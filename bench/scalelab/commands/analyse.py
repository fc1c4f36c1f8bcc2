"""`scalelab analyse`."""

from pathlib import Path

from scalelab.analysis.verdicts import summarise, verdict_of
from scalelab.definition.locating import locate
from scalelab.definition.reading import read_experiment
from scalelab.errors import BadInput, Exit, exit_for
from scalelab.report.terminal import print_result
from scalelab.results import histories
from scalelab.results.runs import newest_first
from scalelab.run.analysing import examples, trial_from
from scalelab.run.rounds import with_metadata


def analyse(name: str, run: Path | None, results: Path) -> Exit:
    experiment = read_experiment(locate(name))
    arms = {arm.name: arm for arm in experiment.arms}
    for folder in [run] if run else newest_first(results):
        paths = sorted((folder / "logs" / experiment.name).glob("*/history-*.json"))
        if paths and histories.read_notes(paths[0]).definition == experiment.definition:
            break
    else:
        raise BadInput(
            f"{run or results / '.runs'} has no run of `{experiment.name}` with this file's service, load and faults. "
            "A run with --quick or --set does not count."
        )
    saved = [(trial_from(path, experiment, arms[histories.read_notes(path).trial.arm]), path) for path in paths]
    trials = with_metadata(
        experiment.name, experiment.definition, experiment.metadata, "", [one for one, _ in saved], experiment.arms[0]
    )
    summary = summarise(trials)
    print_result(trials, summary, experiment.request_lines, examples=examples(experiment, summary, saved))
    # A run that failed or was interrupted leaves no history of its last trial.
    rounds = max(experiment.rounds, *(trial.round for trial in trials.trials))
    whole = len({(trial.arm, trial.round) for trial in trials.trials}) == rounds * len(arms)
    verdict = verdict_of(trials, summary)
    verdict = verdict if whole or verdict == "refuted" else "invalid"
    print(f"\n{experiment.name}: {verdict}, from {folder}{'' if whole else ', which lacks some of the rounds'}.")
    return exit_for(verdict)
