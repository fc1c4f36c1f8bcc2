"""`scalelab calibrate`."""

import time
from pathlib import Path
from random import Random

import msgspec

from scalelab import git
from scalelab.analysis.resampling import Recorded, replay
from scalelab.analysis.sequential import MIN_ROUNDS
from scalelab.errors import CannotMeasure
from scalelab.gate import revisions
from scalelab.gate.runner import BenchmarkState, GateRunner
from scalelab.gate.suite import Suite
from scalelab.hosts.workspace import Workspace
from scalelab.report.console import console, table
from scalelab.report.progress import Progress
from scalelab.results.files import encode_indented, write_atomically
from scalelab.results.format import SCHEMA_VERSION, Calibration, Tally
from scalelab.results.runs import new_run_folder
from scalelab.stack import tools
from scalelab.stack.testbed import testbed_name, versions

SUITE_REPLAYS, REPLAYS = 200, 100
SUITE_BUDGET_S, ONE_BUDGET_S = 570, 300
SLOWDOWNS_PERCENT = (1, 2.5, 5, 10, 25, 50)
CAUGHT_SHARE = 0.95
ENDS = ("regression", "inconclusive")


def calibrate(names: list[str], budget_s: float, results: Path, testbed: str | None) -> None:
    root = revisions.repository_root()
    tools.fetch(*tools.MEASURING)
    testbed, folder = testbed_name(testbed), new_run_folder(results, "calibrate")
    with Workspace() as workspace:
        recorded = _record(names, root, workspace, folder, budget_s)
    write_atomically(folder / "rounds.json", msgspec.json.encode({name: one.rounds for name, one in recorded.items()}))
    result = Calibration(
        schema_version=SCHEMA_VERSION,
        recorded_rounds={name: len(one.rounds) for name, one in recorded.items()},
        resampled=_resample(recorded),
        tools=versions(),
    )
    path = results / testbed / "calibration/resampled.json"
    write_atomically(path, encode_indented(result))
    rows = table("runs", "of what", *ENDS, "passed", "median", numeric=range(2, 6))
    for name, tally in result.resampled.items():
        counts, total = [tally.verdicts.get(end, 0) for end in ENDS], sum(tally.verdicts.values())
        rows.add_row(f"{total:,}", name, *map(str, [*counts, total - sum(counts)]), f"{tally.median_s:g} s")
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
        if state.outcome or len(state.test.rounds) < MIN_ROUNDS:
            too_few = f"under {MIN_ROUNDS} rounds fit in the time. Raise --budget"
            raise CannotMeasure(f"{state.benchmark.name}: {state.outcome.reason if state.outcome else too_few}")
    return {one.benchmark.name: Recorded(one.test.rounds, one.benchmark.criteria, one.round_s) for one in states}


def _resample(recorded: dict[str, Recorded]) -> dict[str, Tally]:
    """The whole suite on identical code, and for each benchmark the smallest slowdown that it nearly always catches."""

    def tally(benchmarks: list[Recorded], budget_s: float, replays: int, percent: float = 0) -> Tally:
        verdicts, median_s = replay(benchmarks, budget_s, replays, Random(1), percent / 100)
        return Tally(verdicts=dict(verdicts), median_s=round(median_s))

    tallies = {"whole suite, identical code": tally(list(recorded.values()), SUITE_BUDGET_S, SUITE_REPLAYS)}
    for name, one in recorded.items():
        for percent in SLOWDOWNS_PERCENT:
            found = tally([one], ONE_BUDGET_S, REPLAYS, percent)
            if found.verdicts.get("regression", 0) >= CAUGHT_SHARE * REPLAYS or percent == SLOWDOWNS_PERCENT[-1]:
                tallies[f"{name}, {percent:g}% more CPU"] = found
                break
    return tallies
