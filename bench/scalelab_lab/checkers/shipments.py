"""Hold what clients were told against the partner's ledger and the gateway's table. It shares no code with either."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

FINAL = ("COMPLETED", "FAILED")


class ClientReply(NamedTuple):
    """What a client was told about an order."""

    order_id: str
    id: str
    status: str


class Row(NamedTuple):
    """A row of the gateway's table."""

    order_id: str
    id: str
    status: str
    settled_s: float | None


class Violations(NamedTuple):
    """The order of each case."""

    duplicate_shipments: list[str]
    false_failures: list[str]
    false_successes: list[str]
    unsettled_requests: list[str]
    lost_requests: list[str]


def audit(replies: Sequence[ClientReply], shipped_orders: Sequence[str], table: Sequence[Row]) -> Violations:
    shipments = Counter(shipped_orders)
    # What the table says is what a client is told when it next asks.
    statements = sorted({(one.order_id, one.status) for one in replies} | {(row.order_id, row.status) for row in table})
    stored = {row.id: row.status for row in table}
    lost = {
        one.id: one.order_id
        for one in replies
        if one.id not in stored or (one.status in FINAL and stored[one.id] != one.status)
    }
    return Violations(
        duplicate_shipments=[order for order, count in shipments.items() for _ in range(count - 1)],
        false_failures=[order for order, status in statements if status == "FAILED" and shipments[order]],
        false_successes=[order for order, status in statements if status == "COMPLETED" and not shipments[order]],
        unsettled_requests=[row.order_id for row in table if row.status not in FINAL],
        lost_requests=list(lost.values()),
    )
