"""Numbers and verdicts in words, the same in every kind of report."""

from scalelab.definition.metrics import metric_of
from scalelab.errors import Exit
from scalelab.results.format import Claim, Estimate, Judged

VERDICTS = {
    Exit.PASSED: "passed",
    Exit.REFUTED: "refuted",
    Exit.NOT_MEASURED: "invalid",
    Exit.INCONCLUSIVE: "inconclusive",
}
SUFFIXES = {"ms": " ms", "us": " us", "s": " s", "/s": "/s", "MB": " MB", "ratio": "x", "share": "%"}


def number(value: float) -> str:
    value = float(f"{value:.3g}")
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.6f}".rstrip("0").rstrip(".")


def amount(value: float, unit: str, *, suffix: bool = True) -> str:
    return number(value * 100 if unit == "share" else value) + (SUFFIXES.get(unit, "") if suffix else "")


def interval(estimate: Estimate | Judged, unit: str) -> str:
    if estimate.low is None or estimate.high is None or estimate.low == estimate.high:
        return ""
    return f"{amount(estimate.low, unit, suffix=False)} to {amount(estimate.high, unit, suffix=False)}"


def unit_of(claim: Claim) -> str:
    return "ratio" if claim.over else metric_of(claim.subject.figure).unit


def claim_cells(claim: Claim, judged: Judged) -> list[str]:
    """The claim, what was measured, its interval, and what theory says."""
    unit = unit_of(claim)
    value, theory = ("" if one is None else amount(one, unit) for one in (judged.value, judged.theory))
    return [judged.claim, value or "no samples", "every trial" if claim.every_trial else interval(judged, unit), theory]
