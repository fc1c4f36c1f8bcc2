"""`scalelab gate`."""

import time
from dataclasses import dataclass
from pathlib import Path

import msgspec

from scalelab.analysis.rule import Change
from scalelab.analysis.statistics import requests_to_show
from scalelab.definition.conversion import check_name
from scalelab.errors import VERDICTS, CannotMeasure, Exit, exit_for, worst
from scalelab.gate import revisions
from scalelab.gate.accepted import Acceptance, newly_accepted
from scalelab.gate.runner import OUT_OF_TIME, BenchmarkState, GateRunner, time_limit
from scalelab.gate.suite import Suite
from scalelab.hosts.workspace import Workspace
from scalelab.report.changes import finding_of
from scalelab.report.findings import Finding, Findings
from scalelab.report.page import gate_page
from scalelab.report.progress import Progress, minutes
from scalelab.report.wording import failure_in_words
from scalelab.results.files import write_atomically
from scalelab.results.runs import new_run_folder
from scalelab.stack import tools
from scalelab.stack.testbed import testbed_name

ACCEPTED = "accepted.toml"
# For ending the servers and writing the verdict.
CLOSING_S = 2.5


@dataclass(frozen=True)
class GateOptions:
    tolerance_percent: float | None
    budget_s: float
    results: Path
    form: str
    junit: Path | None
    html: Path | None


def gate(revision: str, names: list[str], options: GateOptions) -> Exit:
    began_at = time.monotonic()
    until = began_at + options.budget_s - CLOSING_S
    root, commit = revisions.repository_root(), revisions.merge_base(revision)
    tools.fetch(*tools.MEASURING)
    testbed, folder = testbed_name(), new_run_folder(options.results, "gate")
    with Workspace() as workspace, time_limit(workspace, until):
        scratch = workspace.new_folder()
        copies = (
            revisions.copy_commit(root, commit, scratch / "base"),
            revisions.copy_working_tree(root, scratch / "head"),
        )
        try:
            base, head = (revisions.prepare(copy.name, copy, workspace, folder) for copy in copies)
        except CannotMeasure:
            if time.monotonic() < until:
                raise
            raise CannotMeasure(OUT_OF_TIME) from None
        tolerance = options.tolerance_percent and options.tolerance_percent / 100
        suite = Suite(revisions.Checkout(root, commit), base, head, revisions.here(root), tolerance)
        states = [BenchmarkState(benchmark) for benchmark in suite.choose(names)]
        accepted_file = (options.results / ACCEPTED).resolve()
        # A file outside the repository has no history, so none of its lines can be shown to be new.
        in_base = base.root / accepted_file.relative_to(root) if accepted_file.is_relative_to(root) else accepted_file
        acceptances = newly_accepted(in_base, accepted_file)
        for acceptance in acceptances if not names else ():
            check_name(acceptance.benchmark, [one.benchmark.name for one in states], "benchmark", str(accepted_file))
        for state in states:
            state.acceptances = [one for one in acceptances if one.benchmark == state.benchmark.name]
        GateRunner(workspace, folder, Progress(), until).run(states)

    findings = _findings(states, commit, time.monotonic() - began_at)
    rounds = {state.benchmark.name: state.rounds for state in states}
    write_atomically(folder / "rounds.json", msgspec.json.encode(rounds))
    if options.junit:
        write_atomically(options.junit, findings.junit())
    if options.html:
        write_atomically(options.html, gate_page(findings, rounds, testbed).encode())
    findings.print(options.form)
    return exit_for(worst(state.verdict for state in states))


def _findings(states: list[BenchmarkState], commit: str, spent_s: float) -> Findings:
    findings = []
    notes = ["Rounds: " + ", ".join(f"{state.benchmark.name} {len(state.rounds)}" for state in states) + "."]
    for state in states:
        benchmark = state.benchmark
        if outcome := state.outcome:
            findings.append(Finding(benchmark=benchmark.name, figure="replies", verdict=outcome[0], note=outcome[1]))
        else:
            findings += [finding_of(benchmark.name, change, _note_on(change, state)) for change in state.changes]
        notes += [f"{benchmark.name}: {note}." for note in benchmark.notes]
        for side, failures in benchmark.failures.items():
            listed = "; ".join(failure_in_words(kind, count) for kind, count in failures.most_common(10))
            notes += [f"{benchmark.name}: on the {side}, {listed}."] if failures else []
    findings.sort(key=lambda finding: VERDICTS.index(finding.verdict))
    verdict = worst(state.verdict for state in states)
    if any(state.verdict == "regression" and not state.outcome for state in states):
        notes.append(f"If a slowdown is deliberate, add its benchmark, percent and reason to the results' {ACCEPTED}.")
    if any(state.verdict == "inconclusive" and not state.outcome for state in states):
        notes.append("The time ran out before the noise did. Give it a larger --budget, or a quieter machine.")
    return Findings(f"Gate against {commit[:12]}: {verdict}, after {minutes(spent_s)}.", findings, notes)


def _note_on(change: Change, state: BenchmarkState) -> str:
    if change.figure == "ok_share" and change.judgement == "inconclusive" and change.tolerance < 1:
        made, needed = sum(one.requests[1] for one in state.rounds), requests_to_show(change.tolerance)
        return f"{made:,} requests; a pass needs at least {needed:,}" if made < needed else ""
    covering: list[Acceptance] = [
        one for one in state.acceptances if one.covers([change.figure], state.benchmark.declared)
    ]
    return "; ".join(f"{one.percent:g}% accepted: {one.reason}" for one in covering if change.severity >= 0.5)
