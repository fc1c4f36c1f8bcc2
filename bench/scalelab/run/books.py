"""Read what the stores hold once the load has ended, for the checkers."""

import re
import sqlite3
import time
from collections.abc import Collection
from contextlib import closing
from typing import Any

from scalelab import loopback
from scalelab.analysis.history import Books, Row
from scalelab.analysis.shipments import Audit
from scalelab.errors import CannotMeasure
from scalelab.hosts.process import wait_ready
from scalelab.stack.stack import Stack
from scalelab_service.settings import SECTIONS

SETTLE_WAIT_S = 10
# A call that its caller gave up on may still reach the ledger this much later.
LATE_LANDING_S = 0.5
# A cancelled call's connection takes a moment to close.
CLOSING_S = 0.1
FULFILLMENTS = """
    SELECT payload->>'order_id', id::text, status, extract(epoch FROM settled_at)::float8 - %f FROM fulfillments
"""


def requests_counted(stack: Stack) -> int:
    """By the shop's own metrics."""
    answering = [port for name, port in stack.replica_ports.items() if stack.processes[name].answering]
    pages = b"".join(loopback.request(port, "/metrics").body for port in answering)
    return round(sum(map(float, re.findall(rb"^scalelab_request_seconds_count\{.*\} (\S+)$", pages, re.MULTILINE))))


def read_books(stack: Stack, metrics: Collection[str], counted_before: int, wall_zero: float) -> Books:
    """`wall_zero` is the end of warm-up on the wall clock."""
    found: dict[str, Any] = {}
    if "catalog_calls_left" in metrics:
        time.sleep(CLOSING_S)
        sections = [name for name in SECTIONS if name in stack.dependencies and stack.processes[name].answering]
        found["catalog_calls_open"] = sum(stack.dependencies[name].counts()["in_flight"] for name in sections)
    if "uncounted_replies" in metrics:
        found["requests_counted"] = requests_counted(stack) - counted_before
    if "repeated_writes" in metrics or "refused_writes_applied" in metrics:
        found["price_changes"] = _rows(stack, "SELECT product_id, price::float8 FROM price_history")
    if any(metric in metrics for metric in (*Audit._fields, "settle_s")):
        give_up_at = time.monotonic() + SETTLE_WAIT_S
        unsettled = "SELECT 1 FROM fulfillments WHERE settled_at IS NULL LIMIT 1"
        while _rows(stack, unsettled) and time.monotonic() < give_up_at:
            time.sleep(0.1)
        found["fulfillments"] = [Row(*row) for row in _rows(stack, FULFILLMENTS % wall_zero)]
        time.sleep(LATE_LANDING_S)
        with closing(sqlite3.connect(stack.dependencies["partner"].ledger)) as ledger:
            shipped = ledger.execute("SELECT order_id FROM ledger WHERE decision = 'shipped'")
            found["shipped_orders"] = [order_id for (order_id,) in shipped]
    return Books(**found)


def _rows(stack: Stack, query: str) -> list[Any]:
    assert stack.postgres
    if not stack.processes["postgres"].answering:
        raise CannotMeasure("Postgres is down at the end, so its tables cannot be checked. Add a `heal` fault.")
    wait_ready([stack.processes["postgres"]])
    with stack.postgres.connect() as connection:
        return connection.execute(query).fetchall()
