"""Why one side is slower than another: the statements that cost more, and the functions whose share grew."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from scalelab.analysis.rule import Change
from scalelab.analysis.statistics import ALPHA, mean_interval

# A function with less of the samples is not tested, and a smaller growth is not reported.
MIN_SHARE, MIN_GROWTH = 0.005, 0.01
# What a statement costs its caller beside the time in Postgres, roughly. It serves only to rank them.
ROUND_TRIP_MS, ROW_MS = 0.1, 0.002
MAX_QUEUEING = 10
# A Python thread waits here when it has nothing to do, whatever its tasks are waiting for.
EVENT_LOOPS = ("selectors.py", "asyncio/runners.py")
SQL_NOISE = re.compile(
    r"""("(?:[^"]|"")*")|(/\*.*?\*/|--[^\n]*)|[Ee]'(?:[^'\\]|\\.|'')*'|'(?:[^']|'')*'|\$(\w*)\$.*?\$\3\$|"""
    r"(?<![\w$])\$?\d+(?:\.\d+)?",
    re.DOTALL,
)


class Cost(NamedTuple):
    """Per request."""

    calls: float = 0
    rows: float = 0
    ms: float = 0


# A statement has changed if one of its costs has grown by at least this factor, and by at least this amount.
MIN_FACTOR, MIN_ADDED = Cost(1.2, 1.5, 2), Cost(0.25, 1, 0.2)


@dataclass(frozen=True)
class StatementChange:
    request: str
    text: str
    old: Cost
    new: Cost

    @property
    def grown(self) -> list[str]:
        """The names of the costs that have."""
        costs = zip(Cost._fields, self.old, self.new, MIN_FACTOR, MIN_ADDED, strict=True)
        return [name for name, old, new, factor, added in costs if new >= max(old * factor, old + added)]

    @property
    def added_ms(self) -> float:
        calls, rows, ms = (new - old for old, new in zip(self.old, self.new, strict=True))
        return ms + calls * ROUND_TRIP_MS + rows * ROW_MS


class Function(NamedTuple):
    name: str
    file: str
    # It is the service's code, and not a library's or the runtime's.
    is_own: bool


@dataclass(frozen=True)
class FunctionChange:
    name: str
    file: str
    old_share: float
    new_share: float


# Outermost first.
CallStack = tuple[Function, ...]
# For each slice of a recording, the seconds in each stack.
Profile = Sequence[Mapping[CallStack, float]]


@dataclass(frozen=True)
class Explanation:
    statements: list[StatementChange] = field(default_factory=list)
    functions: list[FunctionChange] = field(default_factory=list)
    # The shares are of all threads' time, and not of CPU time.
    counts_waits: bool = False
    notes: list[str] = field(default_factory=list)
    profiles: tuple[Profile, Profile] | None = None


def is_waiting(worse: Iterable[Change]) -> bool:
    """Replies are slower by far more than any added CPU time, even allowing for the queue that it would make."""
    added = [(one.metric, one.new - one.old) for one in worse]
    cpu_ms = max((amount / 1000 for metric, amount in added if metric.unit == "us"), default=0)
    latencies_ms = [
        amount for metric, amount in added if metric.unit == "ms" and (metric.quantile == 0.5 or not cpu_ms)
    ]
    return max(latencies_ms, default=0) > MAX_QUEUEING * cpu_ms


def without_literals(statement: str) -> str:
    """Also without comments, and with each list as one item, so that its length makes no other statement."""
    text = SQL_NOISE.sub(lambda found: found[1] or (" " if found[2] else "?"), statement)
    text = re.sub(r"\?(::\w+)?(?:\s*,\s*\?(?:::\w+)?)+", "?", " ".join(text.split()))
    return re.sub(r"\(\?\)(?:\s*,\s*\(\?\))+", "(?)", text)


def costs_between(
    before: Iterable[tuple[str, int, int, float]], after: Iterable[tuple[str, int, int, float]], requests: int
) -> dict[str, Cost]:
    """By text, since the same statement has another id in each database."""
    totals: defaultdict[str, list[float]] = defaultdict(lambda: [0, 0, 0])
    for sign, rows in ((-1, before), (1, after)):
        for text, *amounts in rows:
            total = totals[without_literals(text)]
            total[:] = [so_far + sign * amount for so_far, amount in zip(total, amounts, strict=True)]
    return {text: Cost(*(one / requests for one in total)) for text, total in totals.items() if total[0] > 0}


def grown_statements(request: str, old: Mapping[str, Cost], new: Mapping[str, Cost]) -> list[StatementChange]:
    changes = (StatementChange(request, text, old.get(text, Cost()), cost) for text, cost in new.items())
    return [change for change in changes if change.grown]


def grown_functions(old: Profile, new: Profile) -> list[FunctionChange]:
    """By a paired t over the slices. Samples that follow each other are too alike to be counted as independent."""
    pairs = [(_shares(before), _shares(after)) for before, after in zip(old, new, strict=True) if before and after]
    found = {function for pair in pairs for shares in pair for function in shares}
    means = {one: [fmean(pair[side].get(one, 0) for pair in pairs) for side in (0, 1)] for one in found}
    tested = [one for one in found if fmean(means[one]) >= MIN_SHARE]
    grown = []
    for one in tested:
        growth = mean_interval(
            [after.get(one, 0) - before.get(one, 0) for before, after in pairs], 2 * ALPHA / len(tested)
        )
        if growth.low > 0 and growth.value >= MIN_GROWTH:
            grown.append((-growth.value, not one.is_own, one))
    return [FunctionChange(one.name, one.file, *means[one]) for *_, one in sorted(grown)]


def _shares(seconds: Mapping[CallStack, float]) -> Mapping[Function, float]:
    """A sample counts for the function that was running, and for the service's own that had last called out."""
    shares: defaultdict[Function, float] = defaultdict(float)
    total = sum(seconds.values())
    for stack, amount in seconds.items():
        if stack[-1].file in EVENT_LOOPS:
            continue
        for function in {stack[-1], next((one for one in reversed(stack) if one.is_own), stack[-1])}:
            shares[function] += amount / total
    return shares
