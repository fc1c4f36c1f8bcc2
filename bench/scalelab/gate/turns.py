"""Cut a steady load into short turns that two sides take in shuffled order.

A shared machine's speed can jump by half within a tenth of a second. Turns of a few requests' time put nearly the
same jumps on both sides, where turns of a second do not.
"""

from random import Random

import msgspec
import numpy as np

from scalelab.analysis.history import OK, History
from scalelab.definition.workload import Load, Stage

SHORTEST_TURN_S = 0.02
# In the time that a request took while both sides ran at once, which is up to twice its usual time.
TURN_IN_CYCLES, PAUSE_IN_LATENCIES = 2.5, 0.6
FEWEST_PAIRS = 2


def alternate(load: Load, latency_s: float, random: Random) -> tuple[Load, Load]:
    """Two loads that last about `duration_s` and never ask at the same time. A pause lets each turn drain."""
    cycle_s = latency_s + (1 / load.peak if load.open_loop else load.think_ms / 1000)
    turn_s, pause_s = max(SHORTEST_TURN_S, TURN_IN_CYCLES * cycle_s), PAUSE_IN_LATENCIES * latency_s
    pairs = max(FEWEST_PAIRS, round(load.measured_s / 2 / (turn_s + pause_s)))
    order = [side for _ in range(pairs) for side in random.sample((0, 1), 2)]

    def stage(duration_s: float, on: bool) -> Stage:
        if load.open_loop:
            return Stage(duration_s=duration_s, rate_rps=load.peak * on)
        return Stage(duration_s=duration_s, users=int(load.peak) * on)

    def share_of(side: int) -> Load:
        stages = tuple(one for turn in order for one in (stage(turn_s, turn == side), stage(pause_s, False)))
        return msgspec.structs.replace(load, stages=stages, warmup_s=0)

    return share_of(0), share_of(1)


def goodput_rps(load: Load, history: History) -> float:
    """Over the time that this side had users, or at the rate at which its requests arrived."""
    ok = history.outcome == OK
    if load.open_loop:
        return load.peak * float(ok.mean())
    # Requests are in the order sent, so each adds only the time past the end of all before it.
    ends_s = np.maximum.accumulate(np.fmax(history.done_s, history.sent_s) + load.think_ms / 1000)
    busy_s = (ends_s - np.maximum(history.sent_s, np.append(history.sent_s[0], ends_s[:-1]))).sum()
    return float(ok.sum() / busy_s) if busy_s else 0
