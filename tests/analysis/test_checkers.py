import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalelab_lab.checkers.shipments import ClientReply, Row, Violations, audit
from scalelab_lab.checkers.staleness import Read, Write, stale_reads


@pytest.mark.parametrize(
    ("told", "shipments", "stored", "found"),
    [
        ("COMPLETED", 1, "COMPLETED", []),
        ("UNKNOWN", 0, "FAILED", []),
        ("COMPLETED", 2, "COMPLETED", ["duplicate_shipments"]),
        ("FAILED", 1, "FAILED", ["false_failures"]),
        ("UNKNOWN", 1, "FAILED", ["false_failures"]),
        ("COMPLETED", 0, "COMPLETED", ["false_successes"]),
        ("PROCESSING", 1, "UNKNOWN", ["unsettled_requests"]),
        ("PROCESSING", 0, None, ["lost_requests"]),
        ("FAILED", 1, "COMPLETED", ["false_failures", "lost_requests"]),
    ],
)
def test_the_audit_catches_each_kind_of_lie(told, shipments, stored, found):
    table = [Row("A", "1", stored, 0)] if stored else []
    assert audit([ClientReply("A", "1", told)], ["A"] * shipments, table) == Violations(
        *(["A"] if name in found else [] for name in Violations._fields)
    )


@pytest.mark.parametrize(
    ("writes", "read", "ages_s"),
    [
        ([Write(1, 20, 1, 2)], Read(5, {1: 10}), [3]),
        ([Write(1, 20, 1, 2)], Read(1.5, {1: 10}), []),
        ([Write(1, 20, 1, 2)], Read(5, {1: 20, 2: 10}), []),
        ([Write(1, 20, 1, 2), Write(1, 30, 3, 4)], Read(5, {1: 20}), [1]),
        ([Write(1, 20, 1, 3), Write(1, 30, 2, 4)], Read(5, {1: 20}), []),
        ([Write(1, 20, 1, math.inf), Write(1, 30, 2, 3)], Read(5, {1: 20}), []),
    ],
)
def test_a_read_is_stale_only_when_its_price_was_certainly_replaced(writes, read, ages_s):
    assert [one.age_s for one in stale_reads(writes, [read])] == ages_s


@given(st.lists(st.tuples(st.booleans(), st.floats(0, 3), st.floats(0, 3)), max_size=30))
def test_a_store_that_acts_at_one_instant_of_each_call_is_never_called_stale(calls):
    price, writes, reads = -1, [], []
    for instant, (is_write, before_s, after_s) in enumerate(calls):
        if is_write:
            price = instant
            writes.append(Write(1, price, instant - before_s, instant + after_s))
        else:
            reads.append(Read(instant - before_s, {1: price}))
    assert not list(stale_reads(writes, reads))
