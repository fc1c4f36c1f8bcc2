"""`scalelab gate`."""

import time
from dataclasses import dataclass
from pathlib import Path

import msgspec

from scalelab.analysis.causes import is_waiting
from scalelab.definition.conversion import check_name
from scalelab.errors import CannotMeasure, Exit, exit_for, worst
from scalelab.gate import revisions
from scalelab.gate.accepted import ACCEPTED, newly_accepted
from scalelab.gate.runner import OUT_OF_TIME, BenchmarkState, GateRunner, time_limit
from scalelab.gate.suite import Suite
from scalelab.gate.verdict import findings_of
from scalelab.hosts.workspace import Workspace
from scalelab.report.page import gate_page
from scalelab.report.progress import Progress
from scalelab.results.files import write_atomically
from scalelab.results.runs import new_run_folder
from scalelab.stack import tools
from scalelab.stack.testbed import testbed_name

# For ending the servers and writing the verdict.
CLOSING_S = 2.5
# For each benchmark that regressed, after the budget.
EXPLAINING_S = 120


@dataclass(frozen=True)
class GateOptions:
    tolerance_percent: float | None
    budget_s: float
    results: Path
    form: str
    junit: Path | None
    html: Path | None
    explain: bool


def gate(revision: str, names: list[str], options: GateOptions) -> Exit:
    began_at = time.monotonic()
    until = began_at + options.budget_s - CLOSING_S
    root, commit = revisions.repository_root(), revisions.merge_base(revision)
    tools.fetch(*tools.MEASURING)
    testbed, folder = testbed_name(), new_run_folder(options.results, "gate")
    checkout = revisions.Checkout(root, commit)
    with Workspace() as workspace:
        with time_limit(workspace, until):
            states = _choose(names, checkout, workspace, folder, options, until)
            GateRunner(workspace, folder, Progress(), until).run(states)
        spent_s = time.monotonic() - began_at
        for state in states:
            if options.explain and state.verdict == "regression" and not state.outcome:
                _explain(state, workspace, folder)

    findings = findings_of(states, commit, checkout.changed, spent_s)
    rounds = {state.benchmark.name: state.test.rounds for state in states}
    write_atomically(folder / "rounds.json", msgspec.json.encode(rounds))
    if options.junit:
        write_atomically(options.junit, findings.junit())
    if options.html:
        explanations = {f"{one.benchmark.name}: why": one.explanation for one in states if one.explanation}
        write_atomically(options.html, gate_page(findings, rounds, explanations, testbed).encode())
    findings.print(options.form)
    return exit_for(worst(state.verdict for state in states))


def _choose(
    names: list[str], checkout: revisions.Checkout, workspace: Workspace, logs: Path, options: GateOptions, until: float
) -> list[BenchmarkState]:
    root, scratch = checkout.root, workspace.new_folder()
    copies = (
        revisions.copy_commit(root, checkout.base_commit, scratch / "base"),
        revisions.copy_working_tree(root, scratch / "head"),
    )
    try:
        base, head = (revisions.prepare(copy.name, copy, workspace, logs) for copy in copies)
    except CannotMeasure:
        if time.monotonic() < until:
            raise
        raise CannotMeasure(OUT_OF_TIME) from None
    tolerance = options.tolerance_percent and options.tolerance_percent / 100
    suite = Suite(checkout, base, head, revisions.here(root), tolerance)
    states = [BenchmarkState(benchmark) for benchmark in suite.choose(names)]
    accepted_file = (options.results / ACCEPTED).resolve()
    # A file outside the repository has no history, so none of its lines can be shown to be new.
    in_base = base.root / accepted_file.relative_to(root) if accepted_file.is_relative_to(root) else accepted_file
    acceptances = newly_accepted(in_base, accepted_file)
    for acceptance in acceptances if not names else ():
        check_name(acceptance.benchmark, [one.benchmark.name for one in states], "benchmark", str(accepted_file))
    for state in states:
        state.acceptances = [one for one in acceptances if one.benchmark == state.benchmark.name]
    return states


def _explain(state: BenchmarkState, workspace: Workspace, logs: Path) -> None:
    name, test, until = state.benchmark.name, state.test, time.monotonic() + EXPLAINING_S
    of_one = [key for key in state.worse if test.is_of_one_request(key)]
    # A request that only looks worse is a better guess than none.
    located = [key for key in of_one if key in test.regressions] or of_one
    requests = [request for key in located if (request := test.criteria[key].request)]
    counts_waits = is_waiting(test.changes[key] for key in state.worse)
    with time_limit(workspace, until), Progress().step(f"{name}: looking for the cause", until=until):
        state.explanation = state.benchmark.explain(
            workspace, logs / name / "explaining", requests, counts_waits=counts_waits
        )
