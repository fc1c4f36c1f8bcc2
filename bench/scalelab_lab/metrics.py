"""The metrics that only the shop has."""

import msgspec

from scalelab.definition.metrics import Metric, per_request


def violations(name: str, meaning: str, source: str) -> Metric:
    return Metric(name, "count", "lower", "count", meaning, source, 0.25, 0.5, invariant=True)


_ALL = [
    per_request("catalog_calls_per_request", "Calls that the catalog services received", "catalog"),
    per_request("faulted_calls_per_request", "Those received by the services that a fault was aimed at", "catalog"),
    violations("catalog_calls_left", "Calls still open there after the last reply", "catalog"),
    Metric("partner_calls_per_s", "/s", "neither", "count", "Shipment calls that the partner received", "partner"),
    Metric("partner_calls_peak_per_s", "/s", "neither", "count", "Those in the busiest second", "partner"),
    violations("uncounted_replies", "Gap between the shop's own request count and the replies seen", "system"),
    violations("repeated_writes", "Price changes that Postgres applied more than once", "system"),
    violations("refused_writes_applied", "Price changes that were answered 503, and applied", "system"),
    violations("stale_reads", "Reads that gave a price older than a write that had returned", "system"),
    Metric("staleness_ms", "ms", "lower", "timing", "How old the stalest of those was", "system", 0.25, 200),
    violations("duplicate_shipments", "Shipments beyond the first for an order", "partner"),
    violations("false_failures", "Orders called `FAILED` that were shipped", "partner"),
    violations("false_successes", "Orders called `COMPLETED` that were not", "partner"),
    violations("unsettled_requests", "Fulfillments with no final state, up to 10 s after the load", "partner"),
    violations("lost_requests", "Acknowledged fulfillments that are gone, or whose final state changed", "partner"),
    Metric("settle_s", "s", "lower", "timing", "From the last fault to the last final state", "partner", 0.25, 2),
]
_READING_REPLIES = (
    *("stale_reads", "staleness_ms"),
    *("duplicate_shipments", "false_failures", "false_successes", "unsettled_requests", "lost_requests"),
)
METRICS = {one.name: msgspec.structs.replace(one, reads_replies=one.name in _READING_REPLIES) for one in _ALL}
