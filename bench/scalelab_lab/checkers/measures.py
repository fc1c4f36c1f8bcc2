"""How each of the lab's own metrics is computed, and how one case of a violation is found."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial

from scalelab.analysis.examples import Example
from scalelab.analysis.figures import View, peak_per_s, ratio
from scalelab.analysis.history import REJECTED
from scalelab_lab.checkers import replies
from scalelab_lab.checkers.replies import final
from scalelab_lab.checkers.shipments import Violations


def _faulted_calls_per_request(view: View) -> float | None:
    targets = {word for _, fault in view.evidence.faults for word in fault.split()}
    calls = [one for name, one in view.counters("calls").items() if targets & {name, "catalog"}]
    return ratio(sum(counter.within(view.window) for counter in calls), view.due.sum()) if calls else None


def _settle_s(view: View) -> float | None:
    settled_s = [row.settled_s for row in replies.table(view.evidence)]
    if not settled_s or None in settled_s:
        return None
    last_fault_s = max((at_s for at_s, _ in view.evidence.faults), default=0)
    return max(0, max(at_s for at_s in settled_s if at_s is not None) - last_fault_s)


def _applied(view: View) -> Counter[tuple[int, float]]:
    """How often Postgres applied each product's each price."""
    return Counter((product, price) for product, price in final(view.evidence, "price_changes"))


def _repeated_writes(view: View) -> float | None:
    applied = _applied(view)
    return applied.total() - len(applied) if applied else None


def _repeated_slots(view: View) -> list[int]:
    applied, writes = _applied(view), view.evidence.derived(replies.writes)
    return [slot for slot, write in writes.items() if applied[write.product, write.price] > 1]


def _refused_slots(view: View) -> list[int]:
    applied, writes = _applied(view), view.evidence.derived(replies.writes)
    refused = (slot for slot in writes if view.evidence.history.outcome[slot] == REJECTED)
    return [slot for slot in refused if applied[writes[slot].product, writes[slot].price]]


def _stale(summarise: Callable[[list[float]], float], view: View) -> float | None:
    stale = view.evidence.derived(replies.stale_reads)
    return None if stale is None else summarise([one.age_s for one in stale])


def _audited(name: str, view: View) -> float | None:
    count = len(getattr(view.evidence.derived(replies.violations), name))
    # With nothing shipped, a violation can still be found, but its absence shows nothing.
    return count if count or final(view.evidence, "shipped_orders") else None


def _order_example(name: str, view: View) -> Example | None:
    evidence = view.evidence
    for order in getattr(evidence.derived(replies.violations), name):
        shipments = final(evidence, "shipped_orders").count(order)
        stored = ", ".join(row.status for row in replies.table(evidence) if row.order_id == order) or "nothing"
        slots = [slot for slot, other in evidence.derived(replies.orders).items() if other == order]
        return Example(f"order {order} was shipped {shipments} time(s), and the table holds {stored}", slots)
    return None


def _stale_example(view: View) -> Example | None:
    stale = max(view.evidence.derived(replies.stale_reads) or (), default=None)
    if stale is None:
        return None
    sent_s = view.evidence.history.sent_s[stale.slot]
    writes = view.evidence.derived(replies.writes).items()
    before = [slot for slot, write in writes if write.product == stale.product and write.acknowledged_s < sent_s]
    text = f"product {stale.product} was read at {stale.price}, {stale.age_s * 1000:.0f} ms after that was replaced"
    return Example(text, [before[-1], stale.slot])


MEASURES: Mapping[str, Callable[[View], float | None]] = {
    "catalog_calls_per_request": lambda view: ratio(sum(view.counted("calls")), view.due.sum()),
    "faulted_calls_per_request": _faulted_calls_per_request,
    "catalog_calls_left": lambda view: final(view.evidence, "catalog_calls_open"),
    "partner_calls_per_s": lambda view: view.per_second(sum(view.counted("shipments"))),
    "partner_calls_peak_per_s": lambda view: peak_per_s(view.counters("shipments")["partner"], view.window),
    "uncounted_replies": lambda view: abs(
        final(view.evidence, "requests_counted") - (view.evidence.history.replica > 0).sum()
    ),
    "repeated_writes": _repeated_writes,
    "refused_writes_applied": lambda view: len(_refused_slots(view)) if _applied(view) else None,
    "stale_reads": partial(_stale, len),
    "staleness_ms": partial(_stale, lambda ages_s: max(ages_s, default=0) * 1000),
    **{name: partial(_audited, name) for name in Violations._fields},
    "settle_s": _settle_s,
}
EXAMPLES: Mapping[str, Callable[[View], Example | None]] = {
    "repeated_writes": lambda view: Example("Postgres applied this more than once", _repeated_slots(view)[:1]),
    "refused_writes_applied": lambda view: Example("Postgres applied this", _refused_slots(view)[:1]),
    "stale_reads": _stale_example,
    "staleness_ms": _stale_example,
    **{name: partial(_order_example, name) for name in Violations._fields},
}
