"""Goodput and latency of users who keep a system busy, as they would be had the machine's speed stayed the same.

Such a load gets what CPU time the system can use per second, divided by what one request costs. The first part shows
every wait, lock and stall, and hardly follows the machine's speed. The second follows it closely, so it is taken from
the turn that both sides have at once.
"""

from collections.abc import Collection, Mapping

from scalelab.analysis.sequential import MIN_ROUNDS, SUSTAINED, Criterion, Round, SequentialTest
from scalelab.definition.metrics import CPU

SUFFIX, GOODPUT = "@equal-speed", "goodput_rps"
# Of a core. A base that uses less mostly waits, and its figures do not follow the machine's speed.
MIN_BUSY_SHARE = 0.5
# Of a core. Where other programs took this much more from one side than from the other, the round has no twins.
MAX_NEIGHBOURS_DIFFERENCE = 0.1


def criteria_for(criteria: Mapping[str, Criterion], first: Round, sustained_cpu: str) -> dict[str, Criterion]:
    """A twin for each figure of the whole load that the gate waits for, and that follows the machine's speed."""
    if first.base.get(GOODPUT, 0) * first.base.get(sustained_cpu, 0) / 1e6 < MIN_BUSY_SHARE:
        return {}
    return {
        key + SUFFIX: one._replace(turns=criteria[CPU].turns | {SUSTAINED})
        for key, one in criteria.items()
        if key == one.metric.name and (key == GOODPUT or one.metric.quantile) and one.patience > MIN_ROUNDS
    }


def with_twins(
    played: Round, criteria: Mapping[str, Criterion], sustained_cpu: str, neighbours: Collection[float]
) -> Round:
    """The base's figures stay as they are, and the head's are scaled to the speed that the base had.

    `neighbours` has the cores that other programs took during each side's sustained turn.
    """
    base, head = dict(played.base), dict(played.head)
    if not all(side.get(key) for side in (base, head) for key in (CPU, sustained_cpu)):
        return played
    if max(neighbours) - min(neighbours) > MAX_NEIGHBOURS_DIFFERENCE:
        return played
    slower = (head[sustained_cpu] / base[sustained_cpu]) / (head[CPU] / base[CPU])
    for key in played.base.keys() & played.head.keys():
        if key + SUFFIX in criteria:
            base[key + SUFFIX], head[key + SUFFIX] = base[key], head[key] * (slower if key == GOODPUT else 1 / slower)
    return played._replace(base=base, head=head)


class EqualSpeedTest(SequentialTest):
    """Of a figure and its twin, one must be decided. Either can block, and is measured on while it looks worse."""

    def _is_due(self, key: str) -> bool:
        twin = key.removesuffix(SUFFIX) if key.endswith(SUFFIX) else key + SUFFIX
        return super()._is_due(key) and self.is_open(twin)
