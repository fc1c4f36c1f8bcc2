"""Goodput and latency of users who keep a system busy, as they would be had the machine's speed stayed the same.

Such a load gets what CPU time the system can use per second, divided by what one request costs. The first part shows
every wait, lock and stall, and hardly follows the machine's speed. The second follows it closely, so a figure's twin
takes it from the turn that both sides have at once.

A cost that comes only at the full rate would pass for a slower machine. So the probes must bear the twin out.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import geometric_mean
from typing import NamedTuple

from scalelab.analysis.rule import Change
from scalelab.analysis.sequential import MIN_ROUNDS, SUSTAINED, Criterion, Round, SequentialTest
from scalelab.definition.metrics import CPU

TWIN, BY_PROBES, GOODPUT = "@equal-speed", "@by-probes", "goodput_rps"
# Of a core. A base that uses less mostly waits, and its figures do not follow the machine's speed.
MIN_BUSY_SHARE = 0.5
# Of a core. Where other programs took this much more from one side than from the other, the round has no twins.
MAX_NEIGHBOURS_DIFFERENCE = 0.1
MAX_BUSY_SHARE = 0.97


class Conditions(NamedTuple):
    """During one side's sustained turn."""

    neighbours_cores: float
    # Each for the service's cores, and for the others.
    busy_shares: Sequence[float]
    probes_us: Sequence[float]


def criteria_for(criteria: Mapping[str, Criterion], first: Round, sustained_cpu: str) -> dict[str, Criterion]:
    """A twin for each figure of the whole load that the gate waits for, and that follows the machine's speed."""
    if first.base.get(GOODPUT, 0) * first.base.get(sustained_cpu, 0) / 1e6 < MIN_BUSY_SHARE:
        return {}
    return {
        key + TWIN: one._replace(turns=criteria[CPU].turns | {SUSTAINED})
        for key, one in criteria.items()
        if key == one.metric.name and (key == GOODPUT or one.metric.quantile) and one.patience > MIN_ROUNDS
    }


def with_twins(
    played: Round, criteria: Mapping[str, Criterion], sustained_cpu: str, met: Mapping[str, Conditions]
) -> Round:
    """The base's figures stay as they are, and the head's are scaled to the speed that the base had."""
    base, head = dict(played.base), dict(played.head)
    twinned = [key for key in base if key in head and key + TWIN in criteria]
    if not twinned or abs(met["head"].neighbours_cores - met["base"].neighbours_cores) > MAX_NEIGHBOURS_DIFFERENCE:
        return played
    slower = {BY_PROBES: _slower_by_probes(met["base"], met["head"])}
    if all(side.get(key) for side in (base, head) for key in (CPU, sustained_cpu)):
        slower[TWIN] = (head[sustained_cpu] / base[sustained_cpu]) / (head[CPU] / base[CPU])
    for key in twinned:
        for suffix, factor in slower.items():
            base[key + suffix], head[key + suffix] = base[key], head[key] * (factor if key == GOODPUT else 1 / factor)
    return played._replace(base=base, head=head)


def _slower_by_probes(base: Conditions, head: Conditions) -> float:
    """Cores count by the length of their queues, which is the base's, so that no change picks its own weights."""
    busy = [min(share, MAX_BUSY_SHARE) for share in base.busy_shares]
    queues = [share / (1 - share) for share in busy]
    return math.prod(
        math.pow(new / old, max(busy) * queue / (sum(queues) or 1))
        for old, new, queue in zip(base.probes_us, head.probes_us, queues, strict=True)
    )


def is_needless(test: SequentialTest, key: str) -> bool:
    """It is the twin of a figure that was decided without it."""
    return key.endswith(TWIN) and not test.is_open(key.removesuffix(TWIN)) and key not in test.regressions


class EqualSpeedTest(SequentialTest):
    """Of a figure and its twin, one must be decided. A twin's verdict counts only where two estimates bear it out."""

    def _is_due(self, key: str) -> bool:
        if key.endswith(TWIN):
            return super()._is_due(key) and not is_needless(self, key)
        if self.is_open(key + TWIN):
            return super()._is_due(key)
        measured, by_probes = self._severities(key, self.changes[key + TWIN])
        return super()._is_due(key) and (measured > 1 or by_probes > 0.5)

    def _change(self, key: str, alpha: float, alarm_alpha: float | None = None) -> Change:
        change = super()._change(key, alpha, alarm_alpha)
        if not key.endswith(TWIN):
            return change
        severities = self._severities(key.removesuffix(TWIN), change)
        if change.judgement == "regression" and min(severities) < 0.5:
            return replace(change, judgement="inconclusive")
        if change.judgement == "improvement" and max(severities) > -0.5:
            return replace(change, judgement="pass")
        return change

    def _severities(self, key: str, twin: Change) -> list[float]:
        """How many tolerances worse a figure is than what is accepted: as measured, and as the probes scale it."""
        accepted = self.accepted.get(key, 0)
        return [(self._worsening(one) - accepted) * twin.old / twin.tolerance for one in (key, key + BY_PROBES)]

    def _worsening(self, key: str) -> float:
        """As a share of the base's value."""
        ratio = geometric_mean(
            (one.head[key] / one.base[key]) or 1e-9 for one in self.rounds if one.base.get(key) and key in one.head
        )
        return 1 - ratio if key.startswith(GOODPUT) else ratio - 1
