"""A seeded plan: which request goes in each slot, and when."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scalelab.analysis.history import Floats, Integers
from scalelab.definition.workload import Keys, Load
from scalelab.load import schedule
from scalelab.load.cookies import Jar

# wrk keeps its timers in a list, so each further connection costs every request a little.
DEFAULT_MAX_CONNECTIONS = 2000
# Users go round a plan again when they reach its end, unless its requests are numbered.
CYCLE_SLOTS = 50_000
NUMBERED_SLOTS_PER_S, MAX_NUMBERED_SLOTS = 10_000, 1_000_000


@dataclass(frozen=True)
class Plan:
    load: Load
    joins_s: Floats
    leaves_s: Floats
    kind: Integers
    key: Integers
    number: Integers
    session: Integers
    jars: Sequence[Jar]
    max_connections: int

    @property
    def connections(self) -> int:
        load = self.load
        if not load.open_loop:
            return int(load.peak)
        return load.connections or min(self._enough_connections, self.max_connections)

    @property
    def is_capped(self) -> bool:
        """The harness gives it fewer connections than it may come to need."""
        return self.load.open_loop and not self.load.connections and self.connections < self._enough_connections

    @cached_property
    def _enough_connections(self) -> int:
        """For every request to wait out its deadline, even in the densest run of arrivals."""
        open_until_s = self.joins_s + self.load.deadline_ms / 1000 + 0.2
        densest = (np.searchsorted(self.joins_s, open_until_s) - np.arange(len(self.joins_s))).max(initial=0)
        return min(int(densest) + 10, len(self.joins_s) + 1)


def make_plan(
    load: Load,
    seed: int,
    jars: Sequence[Jar] = (),
    first_number: int = 1,
    max_connections: int = DEFAULT_MAX_CONNECTIONS,
) -> Plan:
    random, mix = np.random.default_rng(seed), load.mix
    if load.open_loop:
        joins_s, leaves_s = schedule.arrivals_s(load, random), np.array([])
        slots = max(1, len(joins_s))
    else:
        joins_s, leaves_s = schedule.joins_and_leaves_s(load)
        per_s = min(NUMBERED_SLOTS_PER_S, load.peak * 1000 / max(load.think_ms, 0.1))
        numbered = any(request.uses("{n}") for request in mix)
        slots = math.ceil(per_s * (load.warmup_s + load.measured_s) + load.peak)
        # A cycle must be long enough to reach every key, or a cold workload would turn into cache hits.
        keyed = any(request.uses("{key}") for request in mix)
        slots = (
            min(slots, MAX_NUMBERED_SLOTS) if numbered else max(min(slots, CYCLE_SLOTS), keyed * 3 * load.keys.count)
        )
    weights = np.array([request.weight for request in mix])
    kind = random.choice(len(mix), slots, p=weights / weights.sum()).astype(np.uint8)
    key, number, session = (np.full(slots, blank, dtype=np.int32) for blank in (0, 0, -1))
    for index, request in enumerate(mix):
        own = np.flatnonzero(kind == index)
        # A duplicate copies the last request of its kind that was not one.
        original = np.maximum.accumulate(np.arange(len(own)) * (random.random(len(own)) >= request.duplicate_share))
        if request.uses("{key}"):
            key[own] = _draw_keys(load.keys, len(own), random)[original]
        if request.uses("{n}"):
            number[own] = own[original] + first_number
        if request.session:
            session[own] = random.integers(len(jars), size=len(own))[original]
    return Plan(load, joins_s, leaves_s, kind, key, number, session, jars, max_connections)


def _draw_keys(keys: Keys, count: int, random: np.random.Generator) -> Integers:
    if keys.distribution == "sweep":
        drawn = np.arange(count) % keys.count
    elif keys.distribution == "zipf":
        weights = np.arange(1, keys.count + 1, dtype=float) ** -keys.exponent
        drawn = random.choice(keys.count, count, p=weights / weights.sum())
    else:
        drawn = random.integers(keys.count, size=count)
    return np.where(random.random(count) < keys.hot_share, 0, drawn) + 1
