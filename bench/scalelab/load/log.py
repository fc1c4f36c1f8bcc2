"""Turn the recorder's log into a history in which every offered request has exactly one outcome."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from scalelab.analysis.history import DEGRADED, FAILED, OK, REJECTED, TIMED_OUT, UNSENT, Floats, History, inside
from scalelab.errors import CannotMeasure
from scalelab.load.plan import Plan

EVENT = np.dtype([("at", "f8"), ("slot", "u4"), ("value", "u2"), ("replica", "u1"), ("kind", "u1")])
START, SENT, REPLY, DEGRADED_REPLY, WRONG_REPLY = range(5)
LAG_UNIT_MS = 0.01
# HAProxy's end states for a request that was still open when wrk left (C), or when its own timeout came (c, s).
STILL_WAITING = re.compile(rb" slot=(\d+) end=[Ccs]")


def read_bodies(path: Path) -> dict[int, bytes]:
    bodies: dict[int, bytes] = {}
    distinct: dict[bytes, bytes] = {}
    with path.open("rb") as file:
        while header := file.readline():
            slot, size = map(int, header.split())
            body = file.read(size)
            bodies[slot] = distinct.setdefault(body, body)
    return bodies


def waiting_slots(haproxy_log: Iterable[bytes]) -> set[int]:
    return {int(found[1]) for line in haproxy_log if (found := STILL_WAITING.search(line))}


def own_lag_ms(plan: Plan, events: np.ndarray) -> Floats:
    """How late each measured request left, not counting any wait for a free connection."""
    sent = (events["kind"] == SENT) & inside(events["at"], (plan.load.warmup_s, np.inf))
    lag_ms: Floats = events["value"][sent] * LAG_UNIT_MS
    return lag_ms


def build_history(plan: Plan, events: np.ndarray, waiting: Collection[int], bodies: dict[int, bytes]) -> History:
    load = plan.load
    sent_at = events["at"][events["kind"] == SENT]
    replies = events[events["kind"] >= REPLY]
    if not len(sent_at):
        raise CannotMeasure("nothing was measured: wrk sent no request")
    count = len(plan.joins_s) if load.open_loop else len(sent_at)
    if count > len(plan.kind) and plan.number.any():
        raise CannotMeasure("the users ran out of numbered requests. Give them some think_ms, or use rate_rps")
    slots = replies["slot"]
    if len(slots) and (slots.max() >= len(sent_at) or np.bincount(slots).max() > 1):
        raise CannotMeasure("the outcomes do not add up: a reply came twice, or for no request")

    sent_s, done_s = np.full(count, np.nan), np.full(count, np.nan)
    sent_s[: len(sent_at)] = sent_at - load.warmup_s
    done_s[slots] = replies["at"] - load.warmup_s
    status, replica, mark = np.zeros(count, np.uint16), np.zeros(count, np.uint8), np.zeros(count, np.uint8)
    status[slots], replica[slots], mark[slots] = replies["value"], replies["replica"], replies["kind"]
    # Rounded, so that a request due on a phase's edge is on its right side.
    due_s = np.round(plan.joins_s - load.warmup_s, 9) if load.open_loop else sent_s
    kind, key, number, session = (np.resize(one, count) for one in (plan.kind, plan.key, plan.number, plan.session))

    expected = np.zeros((len(load.mix), 1000), dtype=bool)
    for index, request in enumerate(load.mix):
        expected[index, list(request.expected_statuses)] = True
    # A reply with no replica's name is HAProxy's own.
    good = expected[kind, np.minimum(status, 999)] & (replica > 0)
    # Later lines win.
    outcome = np.full(count, FAILED, dtype=np.uint8)
    outcome[((status == 429) | (status == 503)) & (replica > 0)] = REJECTED
    outcome[good & (mark == REPLY)] = OK
    outcome[good & (mark == DEGRADED_REPLY)] = DEGRADED
    outcome[done_s - due_s > load.deadline_ms / 1000] = TIMED_OUT
    # Any other request with no reply had its connection reset, which HAProxy does without a word.
    outcome[[slot for slot in waiting if slot < count and np.isnan(done_s[slot])]] = TIMED_OUT
    outcome[np.isnan(sent_s)] = UNSENT
    return History(due_s, sent_s, done_s, outcome, status, replica, kind, key, number, session, bodies)
