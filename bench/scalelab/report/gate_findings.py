"""A ruling of the gate as a row of a table."""

import math

from scalelab.analysis.sequential import Ruling
from scalelab.analysis.statistics import significant
from scalelab.definition.metrics import metric_of
from scalelab.report.findings import Finding


def finding_of(benchmark: str, ruling: Ruling, accepted_because: str) -> Finding:
    whole = 1 if ruling.relative else ruling.base
    change, low, high = (
        significant(100 * end / whole) if whole and math.isfinite(end) else None for end in ruling.change
    )
    return Finding(
        benchmark=benchmark,
        figure=ruling.figure,
        unit=metric_of(ruling.figure).unit,
        old=significant(ruling.base),
        new=significant(ruling.head),
        change_percent=change,
        low_percent=low,
        high_percent=high,
        verdict=ruling.judgement,
        note=accepted_because if ruling.accepted else "",
    )
