"""Replay the gate on recorded rounds of identical code, to learn its error rates without the hours.

A replay begins at any round and keeps their order, since slow spells that last several rounds cause false alarms.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from statistics import median

from scalelab.analysis.equal_speed import EqualSpeedTest
from scalelab.analysis.sequential import Criterion, Round, weight_of
from scalelab.definition.metrics import CPU_TIMES
from scalelab.errors import worst


@dataclass(frozen=True)
class Recorded:
    rounds: Sequence[Round]
    criteria: Mapping[str, Criterion]
    round_s: float


def replay(
    suite: Sequence[Recorded], budget_s: float, runs: int, random: Random, slowdown: float = 0
) -> tuple[Counter[str], float]:
    """How the runs ended, and their median time.

    A slowdown is put on one of a benchmark's CPU times, and all of them are judged with that as their tolerance.
    """
    ends = [_one_run(suite, budget_s, random, slowdown) for _ in range(runs)]
    return Counter(verdict for verdict, _ in ends), median(spent_s for _, spent_s in ends)


def _one_run(suite: Sequence[Recorded], budget_s: float, random: Random, slowdown: float) -> tuple[str, float]:
    total_weight, waiting, spent_s = weight_of(one.criteria for one in suite), [], 0.0
    for one in suite:
        cpu = {key: each._replace(tolerance=slowdown) for key, each in one.criteria.items() if _is_cpu(key, each)}
        test = EqualSpeedTest({**one.criteria, **cpu} if slowdown else one.criteria, total_weight)
        slowed = {random.choice(list(cpu)): 1 + slowdown} if slowdown else {}
        waiting.append((test, _in_order(one.rounds, random, slowed), one.round_s))
    tests = [test for test, _, _ in waiting]
    while waiting:
        test, rounds, round_s = turn = waiting.pop(0)
        if spent_s + round_s <= budget_s and (played := next(rounds, None)):
            test.add(played)
            spent_s += round_s
            waiting += [turn] if test.verdict == "inconclusive" else []
        else:
            test.finish()
    return worst(test.verdict for test in tests), spent_s


def _in_order(rounds: Sequence[Round], random: Random, factors: Mapping[str, float]) -> Iterator[Round]:
    """Each round at most once. The sides ran the same code, so either may stand as the base."""
    first, is_swapped = random.randrange(len(rounds)), random.random() < 0.5
    for one in (*rounds[first:], *rounds[:first]):
        base, head = (one.head, one.base) if is_swapped else (one.base, one.head)
        yield Round(
            base,
            {key: value * factors.get(key, 1) for key, value in head.items()},
            one.requests,
            one.base_first != is_swapped,
        )


def _is_cpu(key: str, criterion: Criterion) -> bool:
    return criterion.metric.name in CPU_TIMES and "@" not in key and not criterion.request and not criterion.bounds
