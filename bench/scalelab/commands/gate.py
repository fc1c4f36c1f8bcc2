"""`scalelab gate`."""

import time
from dataclasses import dataclass
from pathlib import Path

import msgspec

from scalelab.definition.conversion import check_name
from scalelab.errors import Exit, worst
from scalelab.gate import revisions, suite
from scalelab.gate.accepted import Acceptance, newly_accepted
from scalelab.gate.runner import Match, Referee
from scalelab.hosts.workspace import Workspace
from scalelab.report.findings import Finding, Findings
from scalelab.report.page import gate_page
from scalelab.report.progress import Progress, minutes
from scalelab.report.rulings import finding_of
from scalelab.results.files import write_atomically
from scalelab.results.runs import new_run_folder
from scalelab.stack import tools
from scalelab.stack.testbed import testbed_name

EXITS = {"regression": Exit.REFUTED, "invalid": Exit.NOT_MEASURED, "inconclusive": Exit.INCONCLUSIVE}
RANKS = ("regression", "invalid", "inconclusive", "improvement", "pass")
ACCEPTED = "accepted.toml"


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
    root, commit = revisions.repository_root(), revisions.merge_base(revision)
    here = revisions.here(root)
    tools.fetch(*tools.MEASURING)
    folder = new_run_folder(options.results, "gate")
    with Workspace() as workspace:
        scratch = workspace.new_folder()
        base = revisions.prepare("base", revisions.copy_commit(commit, scratch / "base"), workspace, folder)
        head = revisions.prepare("head", revisions.copy_working_tree(scratch / "head"), workspace, folder)
        tolerance = options.tolerance_percent and options.tolerance_percent / 100
        matches = [Match(benchmark) for benchmark in suite.choose(names, base, head, here, tolerance)]
        accepted_file = (options.results / ACCEPTED).resolve()
        # A file outside the repository has no history, so none of its lines can be shown to be new.
        inside = accepted_file.is_relative_to(root.resolve())
        in_base = base.root / accepted_file.relative_to(root.resolve()) if inside else accepted_file
        acceptances = newly_accepted(in_base, accepted_file)
        for acceptance in acceptances if not names else ():
            check_name(acceptance.benchmark, [one.benchmark.name for one in matches], "benchmark", str(accepted_file))
        for match in matches:
            match.acceptances = [one for one in acceptances if one.benchmark == match.benchmark.name]
        Referee(workspace, folder, Progress()).run(matches, until=began_at + options.budget_s)

    findings = _findings(matches, commit, time.monotonic() - began_at, options.results)
    rounds = {match.benchmark.name: match.rounds for match in matches}
    write_atomically(folder / "rounds.json", msgspec.json.encode(rounds))
    findings.print(options.form)
    if options.junit:
        write_atomically(options.junit, findings.junit())
    if options.html:
        write_atomically(options.html, gate_page(findings, rounds, testbed_name()).encode())
    return worst(EXITS.get(match.verdict, Exit.PASSED) for match in matches)


def _findings(matches: list[Match], commit: str, spent_s: float, results: Path) -> Findings:
    findings = []
    for match in matches:
        name, reasons = match.benchmark.name, _reasons(match.acceptances)
        if match.forfeit:
            findings.append(Finding(benchmark=name, figure="replies", verdict=match.forfeit[0], note=match.forfeit[1]))
        else:
            findings += [finding_of(name, ruling, reasons) for ruling in match.rulings]
    findings.sort(key=lambda finding: RANKS.index(finding.verdict))
    verdict = min((match.verdict for match in matches), key=RANKS.index)
    notes = ["Rounds: " + ", ".join(f"{match.benchmark.name} {len(match.rounds)}" for match in matches) + "."]
    if verdict == "regression":
        notes.append(f"If a slowdown is deliberate, add its benchmark, percent and reason to {results / ACCEPTED}.")
    if verdict == "inconclusive":
        notes.append("The time ran out before the noise did. Give it a larger --budget, or a quieter machine.")
    return Findings(f"Gate against {commit[:12]}: {verdict}, after {minutes(spent_s)}.", findings, notes)


def _reasons(acceptances: list[Acceptance]) -> str:
    return "; ".join(f"{one.percent:g}% accepted: {one.reason}" for one in acceptances)
