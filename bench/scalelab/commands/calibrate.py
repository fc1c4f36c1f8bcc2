"""`scalelab calibrate`."""

import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random
from statistics import fmean, median

import msgspec

from scalelab import git
from scalelab.analysis.resampling import Recorded, replay
from scalelab.analysis.statistics import significant
from scalelab.errors import BadInput, CannotMeasure
from scalelab.gate import revisions, scenarios
from scalelab.gate.runner import BenchmarkState, GateRunner
from scalelab.gate.suite import Suite
from scalelab.hosts.workspace import Workspace
from scalelab.plugin import lab
from scalelab.report.calibration import HEADINGS, rows_of
from scalelab.report.console import console, table
from scalelab.report.progress import Progress
from scalelab.results.files import encode_indented, write_atomically
from scalelab.results.format import SCHEMA_VERSION, Calibration, Tally
from scalelab.results.runs import new_run_folder
from scalelab.stack import tools
from scalelab.stack.testbed import testbed_name, versions

SUITE_REPLAYS, REPLAYS = 2000, 200
SUITE_BUDGET_S, ONE_BUDGET_S = 570, 300
SLOWDOWNS_PERCENT = (1, 2.5, 5, 10, 25, 50)
CAUGHT_SHARE = 0.95
MIN_ROUNDS = 4


class Checkpoint(msgspec.Struct):
    """What the full form has done so far."""

    recorded: dict[str, Recorded] = {}
    spins_per_percent: float = 0
    runs: dict[str, list[scenarios.ScenarioRun]] = {}


def calibrate(names: list[str], full: bool, budget_s: float, results: Path, testbed: str | None) -> None:
    root = revisions.repository_root()
    if full and not lab().repository().holds_lab(root):
        raise BadInput("--full injects slowdowns in the lab's own service, so it needs a clone of scalelab.")
    tools.fetch(*tools.MEASURING)
    testbed, folder = testbed_name(testbed), new_run_folder(results, "calibrate")
    unfinished, checkpoint = folder.with_name(f"calibration-{testbed}.json"), Checkpoint()
    if full:
        with suppress(FileNotFoundError, msgspec.DecodeError):
            checkpoint = msgspec.json.decode(unfinished.read_bytes(), type=Checkpoint)
            print(f"Resuming. To start afresh, delete {unfinished}.")
    with Workspace() as workspace:
        checkpoint.recorded = checkpoint.recorded or _record(names, root, workspace, folder, budget_s)
        if full:
            write_atomically(unfinished, msgspec.json.encode(checkpoint))
            _run_scenarios(checkpoint, scenarios.ScratchRepository(workspace, folder), unfinished)
    result = Calibration(
        schema_version=SCHEMA_VERSION,
        recorded_rounds={name: len(one.rounds) for name, one in checkpoint.recorded.items()},
        resampled=_resample(checkpoint.recorded),
        real={name: _tally(runs) for name, runs in checkpoint.runs.items()},
        tools=versions(),
    )
    path = results / testbed / "calibration" / f"{'full' if full else 'resampled'}.json"
    write_atomically(path, encode_indented(result))
    if full:
        unfinished.rename(folder / "checkpoint.json")
    rows = table(*HEADINGS, numeric=range(2, len(HEADINGS)))
    for row in rows_of(result):
        rows.add_row(*row)
    console().print("", rows, "", f"Saved: {path}", sep="\n")


def _record(names: list[str], root: Path, workspace: Workspace, logs: Path, budget_s: float) -> dict[str, Recorded]:
    """Rounds of the working tree against itself."""
    until, scratch = time.monotonic() + budget_s, workspace.new_folder()
    base, head = (
        revisions.prepare(side, revisions.copy_working_tree(root, scratch / side), workspace, logs)
        for side in ("base", "head")
    )
    suite = Suite(revisions.Checkout(root, git.resolve("HEAD")), base, head, revisions.here(root))
    states = [BenchmarkState(benchmark) for benchmark in suite.choose(names)]
    GateRunner(workspace, logs, Progress(), until, decides=False).run(states)
    for state in states:
        if state.outcome or len(state.rounds) < MIN_ROUNDS:
            too_few = f"under {MIN_ROUNDS} rounds fit in the time. Raise --budget"
            raise CannotMeasure(f"{state.benchmark.name}: {state.outcome.reason if state.outcome else too_few}")
    return {
        one.benchmark.name: Recorded(one.rounds, one.benchmark.tolerances, one.round_s, one.benchmark.declared)
        for one in states
    }


def _run_scenarios(checkpoint: Checkpoint, repository: scenarios.ScratchRepository, unfinished: Path) -> None:
    progress = Progress()
    if not checkpoint.spins_per_percent:
        with progress.step("sizing the injected slowdown"):
            checkpoint.spins_per_percent = repository.spins_per_percent()
    # The scenarios take turns, so that a noisy spell of the machine is not all spent on one.
    turns = sorted(
        ((n + 0.5) / scenario.runs, n, index)
        for index, scenario in enumerate(scenarios.SCENARIOS)
        for n in range(scenario.runs)
    )
    for _, number, index in turns:
        scenario = scenarios.SCENARIOS[index]
        runs = checkpoint.runs.setdefault(scenario.name, [])
        if len(runs) <= number:
            with progress.step(f"{scenario.name}: run {number + 1} of {scenario.runs}"):
                runs.append(repository.run(scenario, round(scenario.injected_percent * checkpoint.spins_per_percent)))
            write_atomically(unfinished, msgspec.json.encode(checkpoint))


def _tally(runs: list[scenarios.ScenarioRun]) -> Tally:
    changes = [run.cpu_change_percent for run in runs if run.cpu_change_percent is not None]
    return Tally(
        verdicts=dict(Counter(run.verdict for run in runs)),
        median_s=round(median(run.spent_s for run in runs)),
        longest_s=round(max(run.spent_s for run in runs)),
        mean_cpu_change_percent=significant(fmean(changes), 2) if changes else None,
    )


def _resample(recorded: dict[str, Recorded]) -> dict[str, Tally]:
    """The whole suite on identical code, and for each benchmark the smallest slowdown that it nearly always catches."""

    def tally(benchmarks: list[Recorded], budget_s: float, replays: int, percent: float = 0) -> Tally:
        verdicts, median_s = replay(benchmarks, budget_s, replays, Random(1), percent / 100)
        return Tally(verdicts={str(verdict): count for verdict, count in verdicts.items()}, median_s=round(median_s))

    tallies = {"whole suite, identical code": tally(list(recorded.values()), SUITE_BUDGET_S, SUITE_REPLAYS)}
    for name, one in recorded.items():
        for percent in SLOWDOWNS_PERCENT:
            found = tally([one], ONE_BUDGET_S, REPLAYS, percent)
            if found.verdicts.get("regression", 0) >= CAUGHT_SHARE * REPLAYS or percent == SLOWDOWNS_PERCENT[-1]:
                tallies[f"{name}, {percent:g}% more CPU"] = found
                break
    return tallies
