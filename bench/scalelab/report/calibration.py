"""A calibration as the rows of a table."""

from scalelab.results.format import Calibration

HEADINGS = ("runs", "of what", "regression", "inconclusive", "invalid", "passed", "median", "longest", "CPU change")


def rows_of(calibration: Calibration) -> list[list[str]]:
    rows = []
    for kind, tallies in (("real", calibration.real), ("resampled", calibration.resampled)):
        for name, tally in tallies.items():
            counts = [tally.verdicts.get(verdict, 0) for verdict in HEADINGS[2:5]]
            total, change = sum(tally.verdicts.values()), tally.mean_cpu_change_percent
            times = ("" if seconds is None else f"{seconds:g} s" for seconds in (tally.median_s, tally.longest_s))
            ends = map(str, [*counts, total - sum(counts)])
            rows.append([f"{total:,} {kind}", name, *ends, *times, "" if change is None else f"{change:+g}%"])
    return rows
