"""What moved between two sets of results, worst first, and the formats that it can be written in."""

import math
from collections.abc import Sequence

from scalelab.analysis.comparison import Change, Comparison
from scalelab.analysis.statistics import significant
from scalelab.report.findings import Finding, Findings
from scalelab.report.wording import amount


def findings_of(comparisons: Sequence[Comparison], base: str = "HEAD") -> Findings:
    moved = [change for one in comparisons for change in one.moved]
    doubts = [change for one in comparisons for change in one.changes if change.doubtful and change.claimed]
    listed = sorted(moved + doubts, key=lambda change: -change.severity)
    compared = sum(len(comparison.changes) for comparison in comparisons)
    undecided = sum(change.judgement == "inconclusive" for one in comparisons for change in one.changes)
    notes = [f"{one.experiment}: not comparable: {reason}." for one in comparisons for reason in one.not_comparable]
    if suspects := dict.fromkeys(one.experiment for one in moved if one.suspicion and one.judgement == "regression"):
        notes.append(
            "A move that a slower day can explain is only a suspicion. To settle it, run: "
            f"scalelab gate --base {base} {' '.join(suspects)}"
        )
    headline = f"{len(moved) or 'None'} of {compared} compared figures moved beyond noise."
    if undecided:
        headline += f" {undecided} were too noisy to rule out a move as large as their tolerance."
    return Findings(headline if compared else "Nothing was comparable.", [_finding(one) for one in listed], notes)


def _finding(change: Change) -> Finding:
    ends = [significant(100 * end / change.old) if change.old and math.isfinite(end) else None for end in change.change]
    return Finding(
        benchmark=f"{change.experiment}/{change.arm}",
        figure=change.figure,
        unit=change.unit,
        old=significant(change.old),
        new=significant(change.new),
        change_percent=ends[0],
        low_percent=ends[1],
        high_percent=ends[2],
        verdict="suspicion" if change.suspicion and change.judgement == "regression" else change.judgement,
        note="" if change.old else f"by {amount(change.change.value, change.unit)}",
    )
