"""Hold what clients were told against the partner's ledger and the gateway's table. It shares no code with either."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from scalelab.analysis.history import Row, Told

FINAL = ("COMPLETED", "FAILED")


class Audit(NamedTuple):
    duplicate_shipments: int
    false_failures: int
    false_successes: int
    unsettled_requests: int
    lost_requests: int


def audit(told: Sequence[Told], shipped_orders: Sequence[str], table: Sequence[Row]) -> Audit:
    shipments = Counter(shipped_orders)
    # What the table says is what a client is told when it next asks.
    statements = [(one.order_id, one.status) for one in told] + [(row.order_id, row.status) for row in table]
    stored = {row.id: row.status for row in table}
    return Audit(
        duplicate_shipments=sum(count - 1 for count in shipments.values()),
        false_failures=len({order for order, status in statements if status == "FAILED" and shipments[order]}),
        false_successes=len({order for order, status in statements if status == "COMPLETED" and not shipments[order]}),
        unsettled_requests=sum(row.status not in FINAL for row in table),
        lost_requests=len(
            {one.id for one in told if one.id not in stored or (one.status in FINAL and stored[one.id] != one.status)}
        ),
    )
