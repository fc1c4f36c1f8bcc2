"""`scalelab diff`."""

from dataclasses import replace
from pathlib import Path

from scalelab import git
from scalelab.analysis.comparison import Comparison, compare
from scalelab.errors import Exit, exit_for, worst
from scalelab.report.changes import findings_of
from scalelab.report.findings import Finding
from scalelab.results.files import write_atomically
from scalelab.results.store import Result, ResultStore


def diff(old: str, new: str | None, results: Path, form: str, junit: Path | None) -> Exit:
    olds, news = _results(old, results), _results(new, results) if new else ResultStore(results).results()
    comparisons = []
    for (testbed, name), result in news.items():
        # A testbed with no results of its own is held against the reference.
        earlier = olds.get((testbed, name)) or next((one for (_, other), one in olds.items() if other == name), None)
        comparisons.append(
            compare(earlier.trials, result.trials, len(news)) if earlier else Comparison(name, [], ["it is new"])
        )
    gone = {name for _, name in olds} - {name for _, name in news}
    comparisons += [Comparison(name, [], ["only the old side has it"]) for name in sorted(gone)]
    refuted = [
        Finding(benchmark=name, figure=claim.claim, verdict="refuted", note=f"measured {claim.value}")
        for (_, name), result in news.items()
        for claim in result.summary.claims
        if claim.verdict == "refuted"
    ]
    findings = findings_of(comparisons, "HEAD" if Path(old).is_dir() else old)
    findings = replace(findings, findings=refuted + findings.findings)
    findings.print(form)
    if junit:
        write_atomically(junit, findings.junit())
    compared = any(comparison.figures for comparison in comparisons)
    verdicts = [finding.verdict for finding in refuted] + [comparison.verdict for comparison in comparisons]
    return exit_for(worst([*verdicts, "passed" if compared else "invalid"]))


def _results(where: str, results: Path) -> dict[tuple[str, str], Result]:
    return (ResultStore(Path(where)) if Path(where).is_dir() else ResultStore(results, git.resolve(where))).results()
