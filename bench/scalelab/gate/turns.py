"""The turns of one round, and each side's figures from them.

On one core at once, the kernel switches sides every few milliseconds, which cancels the most noise. So every turn but
the sustained one is taken by both sides at once. Each is then in the other's way, so no limit of the harness matters.
"""

import math
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from http import HTTPStatus

import msgspec
import numpy as np

from scalelab.analysis.evidence import Evidence
from scalelab.analysis.figures import measure
from scalelab.analysis.history import Window
from scalelab.analysis.sequential import Round
from scalelab.collectors.spent import Spent
from scalelab.definition.metrics import CPU, GROWTH, QUERIES, Figure
from scalelab.definition.workload import Load
from scalelab.errors import BadInput, CannotMeasure
from scalelab.gate.criteria import ALL_FAILURES, MIX, WHOLE, Criteria, own_turn
from scalelab.load.generator import StartBarrier
from scalelab.run.together import at_once
from scalelab.run.trial import Batch, Driver

# A flow's own turn is sized to take this long, or less where there are so many that all would take over the second.
OWN_TURN_S, ALL_OWN_TURNS_S = 0.35, 10
# Four rounds of the fewest can rule out five points of failures.
MIN_COUNT, MAX_COUNT = 18, 2000
# A short turn of the mix is lengthened towards this many requests, and this long at most.
MIX_REQUESTS, MIX_S = 1000, 4
# How late work is looked for, after this many requests of each flow, and the least that counts, in microseconds.
LATE_S, LATE_COUNT, MIN_LATE_US = 1.5, 10, 5000
IDLE_S, MIN_WARM_UP_S = 0.25, 0.5
# More than this, of a core, is taken for work that the load has left.
MAX_BACKGROUND_SHARE = 0.15
# Of a turn, for starting wrk and for seeing the system idle.
OVERHEAD_S = 0.22
# Where the base fails more of a turn than this, the turn says little about the change.
MAX_BASE_FAILURES = 0.1


@dataclass
class OwnTurns:
    """What the rounds of a benchmark have learnt of its flows."""

    counts: dict[str, int] = field(default_factory=dict)
    # By flow, why its turn gave no figures.
    left_out: dict[str, str] = field(default_factory=dict)
    # Of a core: the least that the base has used with no load.
    background_share: float | None = None
    # How long each turn waits for work that follows the replies after a pause. None until that has been tried.
    late_s: float | None = None


class Turns:
    def __init__(self, criteria: Criteria, phases: Mapping[str, Window], own: OwnTurns, seed: int) -> None:
        self._criteria, self._own, self._seed = criteria, own, seed
        self._phases = {**phases, WHOLE: (-math.inf, math.inf)}
        # By side and key: each turn's value, and the number of requests behind it.
        self._values: defaultdict[str, defaultdict[str, list[tuple[float, int]]]] = defaultdict(
            lambda: defaultdict(list)
        )
        self._taken: defaultdict[str, dict[str, tuple[Evidence, Spent]]] = defaultdict(dict)
        # By side: what it spent with no load, and its last reading.
        self._idle: dict[str, Spent] = {}
        self._read: dict[str, Spent] = {}

    def note(self, side: str, turn: str, evidence: Evidence) -> None:
        figures = self._criteria.figures[turn]
        measured = measure(evidence, figures.values(), self._phases)
        for key, figure in figures.items():
            if figure.key in measured.missing:
                raise CannotMeasure(f"{figure.metric} is missing: {measured.missing[figure.key]}")
            self.put(side, key, measured.values.get(figure.key), measured.sample_sizes.get(figure.key, 1))
        history = evidence.history
        # Without resets, which come by chance where a server closes a connection that a pause between turns left idle.
        self.put(
            side, ALL_FAILURES, float((history.ended("failed") & (history.status > 0)).mean()), len(history.outcome)
        )

    def put(self, side: str, key: str, value: float | None, requests: int = 1) -> None:
        if value is not None and requests and key in self._criteria:
            self._values[side][key].append((value, requests))

    def note_growth(self, side: str, evidence: Evidence, spent: Spent) -> None:
        requests = len(evidence.history.outcome)
        for name in GROWTH:
            self.put(side, name, spent.amounts[name] / requests, requests)

    def warm_up(self, drivers: Mapping[str, Driver]) -> None:
        """In place of a sustained turn."""
        load = next(iter(drivers.values())).stack.arm.load
        self._send_mix(drivers, max(load.warmup_s, MIN_WARM_UP_S), ())

    def take(self, drivers: Mapping[str, Driver], wanted: Collection[str]) -> None:
        self._spent_since(drivers)
        if MIX in wanted:
            duration_s = _mix_duration_s(next(iter(drivers.values())).stack.arm.load)
            sent = self._send_mix(drivers, duration_s, tuple(self._criteria.figures[MIX].values()))
            self._keep(MIX, sent, drivers)
        flows = [(place, flow) for place, flow in enumerate(self._criteria.flows) if own_turn(flow) in wanted]
        if flows and self._own.late_s is None and len(drivers) > 1:
            self._look_for_late_work(drivers)
        if flows:
            self._watch_idle(drivers)
        for place, flow in flows:
            batch = Batch([place], self._own.counts.get(flow, MIN_COUNT))
            try:
                self._keep(own_turn(flow), at_once(drivers, partial(self._send, batch)), drivers)
            except BadInput:
                self._own.left_out[flow] = "too few of its rows are left"

    def round(self) -> Round:
        for side, (evidence, spent) in self._taken[MIX].items():
            self.note(side, MIX, evidence)
            self.note_growth(side, evidence, spent)
            if CPU in self._values[side]:
                # Over the same time for both sides, and not until each by itself seemed idle.
                self._values[side][CPU] = [(spent.amounts[CPU] / int(np.isfinite(evidence.history.done_s).sum()), 1)]
        for flow in self._criteria.flows:
            if len(taken := self._taken[own_turn(flow)]) == 2:
                self._note_own_turn(flow, taken)
        sides = [self._values["base"], self._values["head"]]
        counts = [{key: sum(count for _, count in own) for key, own in side.items()} for side in sides]
        base, head = (
            {key: math.fsum(value * (count / total[key]) for value, count in own) for key, own in side.items()}
            for side, total in zip(sides, counts, strict=True)
        )
        shares = (key for key in base if key in head and self._criteria[key].metric.is_outcome_share)
        return Round(base, head, {key: (counts[0][key], counts[1][key]) for key in shares})

    def _spent_since(self, drivers: Mapping[str, Driver]) -> dict[str, Spent]:
        """Since the last call. All are read at the same moments, so what runs in the background is alike in all."""
        now = at_once(drivers, lambda driver, _: driver.spent())
        spent = {side: one - self._read.get(side, one) for side, one in now.items()}
        self._read |= now
        return spent

    def _keep(self, turn: str, sent: Mapping[str, Evidence], drivers: Mapping[str, Driver]) -> None:
        time.sleep(self._own.late_s or 0)
        self._taken[turn] |= {side: (sent[side], spent) for side, spent in self._spent_since(drivers).items()}

    def _look_for_late_work(self, drivers: Mapping[str, Driver]) -> None:
        """Waiting after every turn is slow, so it is done only where the sides differ in what they do meanwhile."""
        places = range(len(self._criteria.flows))
        with suppress(BadInput):
            at_once(drivers, partial(self._send, Batch(places, LATE_COUNT * len(places), settles=False)))
        self._spent_since(drivers)
        time.sleep(LATE_S)
        less, more = sorted(one.amounts[CPU] for one in self._spent_since(drivers).values())
        self._own.late_s = LATE_S if more - less > max(MIN_LATE_US, less / 2) else 0

    def _watch_idle(self, drivers: Mapping[str, Driver]) -> None:
        time.sleep(max(IDLE_S, self._own.late_s or 0))
        self._idle |= self._spent_since(drivers)
        if "base" in drivers:
            share = self._idle["base"].amounts[CPU] / 1e6 / self._idle["base"].seconds
            self._own.background_share = min(share, self._own.background_share or share, MAX_BACKGROUND_SHARE)
        for driver in drivers.values():
            driver.background_share = self._own.background_share or 0

    def _without_background(self, side: str, spent: Spent) -> dict[str, float]:
        """Such as a worker's polling. The base's is taken off both sides, so that its error cancels."""
        idle = self._idle["base"]
        rates = {name: amount / idle.seconds for name, amount in idle.amounts.items()}
        own = {name: max(0, amount - rates.get(name, 0) * spent.seconds) for name, amount in spent.amounts.items()}
        queries = sum(calls for one, calls in spent.statements.items() if one not in self._idle[side].statements)
        return own | {QUERIES: queries} | {name: spent.amounts[name] for name in GROWTH}

    def _send_mix(
        self, drivers: Mapping[str, Driver], duration_s: float, figures: tuple[Figure, ...]
    ) -> dict[str, Evidence]:
        def send(driver: Driver, barrier: StartBarrier) -> Evidence:
            load = msgspec.structs.replace(driver.stack.arm.load, duration_s=duration_s, warmup_s=0)
            arm = replace(driver.stack.arm, load=load, figures=figures)
            return driver.observe(arm, self._seed, barrier, settle=True).evidence

        return at_once(drivers, send)

    def _send(self, batch: Batch, driver: Driver, barrier: StartBarrier) -> Evidence:
        return driver.send(batch, self._seed, barrier)

    def _note_own_turn(self, flow: str, taken: Mapping[str, tuple[Evidence, Spent]]) -> None:
        histories = {side: evidence.history for side, (evidence, _) in taken.items()}
        # This pace is not the user's, so a rate limit may rightly refuse it. A new 503 is no answer to one at a time.
        for side, history in histories.items():
            if (
                history.ended("rejected") & ((history.status == HTTPStatus.TOO_MANY_REQUESTS) | (side == "base"))
            ).any():
                self._own.left_out[flow] = f"the {side} refuses it at that pace"
                return
        if 1 - histories["base"].ended("answered").mean() > MAX_BASE_FAILURES:
            self._own.left_out[flow] = "the base fails it when it is sent alone"
            return
        arrivals = []
        for side, (evidence, spent) in taken.items():
            self.note(side, own_turn(flow), evidence)
            self.note_growth(side, evidence, spent)
            arrivals.append(evidence.history.arrivals)
            for name, amount in self._without_background(side, spent).items():
                self.put(side, Figure(name, request=flow).key, amount / arrivals[-1])
        seconds = max(spent.seconds for _, spent in taken.values()) - OVERHEAD_S - (self._own.late_s or 0)
        # Work that is put off takes no time of the turn's, and must fit in the wait after it.
        seconds = max(seconds, *(spent.amounts[CPU] / 1e6 for _, spent in taken.values()))
        turn_s = min(OWN_TURN_S, ALL_OWN_TURNS_S / len(self._criteria.flows))
        self._own.counts[flow] = min(MAX_COUNT, max(MIN_COUNT, int(min(arrivals) * turn_s / max(seconds, turn_s / 10))))


def _mix_duration_s(load: Load) -> float:
    enough_s = MIX_REQUESTS / load.peak if load.open_loop else 0
    return max(load.measured_s / 2, min(enough_s, MIX_S, 1.5 * load.measured_s))
