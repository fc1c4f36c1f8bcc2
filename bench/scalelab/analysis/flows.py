"""The history of whole flows, from that of their steps."""

from dataclasses import replace

import numpy as np

from scalelab.analysis.evidence import Evidence
from scalelab.analysis.history import DEGRADED, OK, History


def of_whole_flows(evidence: Evidence) -> Evidence:
    """A flow ends as its first step that was not answered, or else as its last. It is degraded if any step was."""
    steps = evidence.history
    sizes = [len(flow.steps) for flow in evidence.load.all_flows]
    first = np.flatnonzero(np.isin(steps.kind, np.cumsum([0, *sizes[:-1]])))
    last, places = np.append(first[1:], len(steps.kind)) - 1, np.arange(len(steps.kind))
    deciding = np.minimum(np.minimum.reduceat(np.where(steps.outcome > DEGRADED, places, len(places)), first), last)
    outcome = steps.outcome[deciding]
    outcome[(outcome == OK) & np.logical_or.reduceat(steps.outcome == DEGRADED, first)] = DEGRADED
    gaps_s = np.nan_to_num(np.append(0, steps.sent_s[1:] - steps.done_s[:-1]))
    gaps_s[first] = 0
    paused_s = np.cumsum(gaps_s)
    flows = History(
        steps.due_s[first],
        steps.sent_s[first],
        steps.done_s[deciding],
        outcome,
        **{name: getattr(steps, name)[deciding] for name in ("status", "replica", "kind", "key", "number", "session")},
        cause=None if steps.cause is None else steps.cause[deciding],
        size=None if steps.size is None else np.add.reduceat(steps.size.astype(np.int64), first),
        paused_s=paused_s[deciding] - paused_s[first],
    )
    return replace(evidence, history=flows, _derived={})
