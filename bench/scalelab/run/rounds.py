"""Run an experiment: its arms take shuffled turns, round after round, each on a fresh stack."""

import zlib
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from random import Random

import msgspec

from scalelab import git
from scalelab.analysis.digest import digest
from scalelab.analysis.verdicts import summarise
from scalelab.definition.experiment import Arm, Experiment
from scalelab.errors import CannotMeasure
from scalelab.hosts.linux import Placement
from scalelab.hosts.workspace import Workspace
from scalelab.report.progress import Progress
from scalelab.results.format import SCHEMA_VERSION, Outline, Trial, Trials
from scalelab.run.trial import Driver
from scalelab.stack import testbed
from scalelab.stack.code import Code
from scalelab.stack.replicas import Addresses, OwnService
from scalelab.stack.stack import Stack, StackOptions

TRIES = 3
START_UP_S = 1.5


def expected_s(arm: Arm) -> float:
    return START_UP_S + arm.load.warmup_s + arm.load.measured_s


def stamped(name: str, definition: str, outline: Outline, testbed_name: str, trials: list[Trial]) -> Trials:
    return Trials(
        schema_version=SCHEMA_VERSION,
        experiment=name,
        definition=definition,
        testbed=testbed_name,
        tools=testbed.versions(),
        commit=git.head(),
        date=f"{datetime.now(UTC):%Y-%m-%d}",
        outline=outline,
        trials=trials,
    )


def build(workspace: Workspace, arm: Arm, folder: Path, logs: Path) -> None:
    """Run a user's build step, if there is one."""
    if arm.service and (step := OwnService(arm.service, folder, Addresses("", [], {})).build()):
        workspace.run(step, logs)


def placement_for(experiment: Experiment, arm: Arm) -> Placement:
    return Placement.pinned(arm.settings.stack.service_cores) if experiment.timing == "cpu" else Placement()


@dataclass(frozen=True)
class Runner:
    workspace: Workspace
    testbed: str
    logs: Path
    progress: Progress
    metrics_port: int | None = None

    def run(self, experiment: Experiment, *, quick: bool = False) -> Trials:
        trials: list[Trial] = []
        result = stamped(experiment.name, experiment.definition, experiment.outline, self.testbed, trials)
        result = msgspec.structs.replace(result, quick=quick)
        self._rounds(experiment, range(1, experiment.rounds + 1), trials)
        # One second look. Each end of an interval errs 2.5% of the time, so two looks stay within 5%.
        if not quick and not result.invalid and any(c.verdict == "inconclusive" for c in summarise(result).claims):
            self.progress.extend(experiment.rounds * sum(map(expected_s, experiment.arms)))
            self._rounds(experiment, range(experiment.rounds + 1, 2 * experiment.rounds + 1), trials)
        return result

    def _rounds(self, experiment: Experiment, numbers: range, trials: list[Trial]) -> None:
        for number in numbers:
            seed = zlib.crc32(experiment.name.encode()) % 10_000 * 100 + number
            for arm in Random(seed).sample(experiment.arms, len(experiment.arms)):
                step = f"{experiment.name}: round {number} of {numbers[-1]}, {arm.name}"
                blank = Trial(arm=arm.name, round=number, seed=seed)
                with self.progress.step(step, expected_s(arm)):
                    try:
                        if not trials:
                            build(self.workspace, arm, experiment.folder, self.logs / experiment.name)
                        for _ in range(TRIES):
                            trials.append(self.trial(experiment, arm, blank))
                            if not trials[-1].invalid:
                                break
                    except CannotMeasure as error:
                        trials.append(blank.spoilt(str(error)))
                if trials[-1].invalid:
                    return

    def trial(self, experiment: Experiment, arm: Arm, blank: Trial) -> Trial:
        options = StackOptions(
            logs=self.logs / experiment.name / f"{arm.name}-{blank.round}",
            code=Code(folder=experiment.folder),
            placement=placement_for(experiment, arm),
            seed=blank.seed,
            metrics_port=self.metrics_port,
        )
        with Stack(self.workspace, arm, options) as stack:
            seen = Driver(stack, self.progress.tick).observe(arm, blank.seed)
        self.progress.loaded_s += seen.loaded_s
        return digest(
            seen.evidence, arm.figures, experiment.phases, blank.spoilt(seen.fell_behind), seen.send_lag_p99_ms
        )
