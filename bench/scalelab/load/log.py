"""Turn the recorder's log into a history in which every offered request has exactly one outcome."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from scalelab.analysis.history import DEGRADED, FAILED, OK, REJECTED, TIMED_OUT, UNSENT, Floats, History
from scalelab.errors import CannotMeasure
from scalelab.load.content import decoded
from scalelab.load.plan import Plan

EVENT = np.dtype([("at", "f8"), ("slot", "u4"), ("value", "u2"), ("replica", "u1"), ("kind", "u1")])
START, SENT, REPLY, DEGRADED_REPLY, WRONG_REPLY, INTERIM, LARGE = range(7)
LAG_UNIT_MS = 0.01
# HAProxy's end states for a request that was still open when wrk left (C), or when its own timeout came (c, s).
STILL_WAITING = re.compile(rb" slot=(\d+) end=[Ccs]")


def read_bodies(path: Path, plan: Plan, *, keep: bool) -> tuple[dict[int, bytes], list[int]]:
    """The bodies by slot, if they are to be kept, and the slots whose body lacks its expected text."""
    texts = [request.expect_text.encode() for request in plan.load.mix]
    bodies: dict[int, bytes] = {}
    texts_held: dict[int, set[bytes]] = {}
    wrong = []
    with path.open("rb") as file:
        while header := file.readline():
            *numbers, encoding = header.decode("latin-1").split(" ", 3)
            slot, first_slot, size = map(int, numbers)
            if slot == first_slot:
                body = decoded(file.read(size), encoding)
                texts_held[slot] = {text for text in texts if text in body}
            if keep:
                bodies[slot] = body if slot == first_slot else bodies[first_slot]
            if texts[plan.kind[slot % len(plan.kind)]] not in texts_held[first_slot]:
                wrong.append(slot)
    return bodies, wrong


def large_replies(events: np.ndarray) -> dict[int, float]:
    """Their sizes in bytes, by slot."""
    large = events[events["kind"] == LARGE]
    return dict(zip(large["slot"].tolist(), large["at"].tolist(), strict=True))


def waiting_slots(haproxy_log: Iterable[bytes]) -> set[int]:
    return {int(found[1]) for line in haproxy_log if (found := STILL_WAITING.search(line))}


def own_lag_ms(events: np.ndarray) -> Floats:
    """How late each request left, not counting any wait for a free connection."""
    lag_ms: Floats = events["value"][events["kind"] == SENT] * LAG_UNIT_MS
    return lag_ms


def build_history(
    plan: Plan, events: np.ndarray, waiting: Collection[int], bodies: dict[int, bytes], wrong: list[int]
) -> History:
    load = plan.load
    sent_at = events["at"][events["kind"] == SENT]
    replies = events[(events["kind"] >= REPLY) & (events["kind"] <= WRONG_REPLY)]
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
    mark[wrong] = WRONG_REPLY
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
