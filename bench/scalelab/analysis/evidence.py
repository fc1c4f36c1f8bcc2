"""All that is known of one trial, and the shop's replies read back as the checkers need them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import msgspec
import numpy as np

from scalelab.analysis import shipments, staleness
from scalelab.analysis.history import OK, Books, Counter, History, Told
from scalelab.definition.workload import Load, fill


class Priced(msgspec.Struct):
    price: float
    id: int = 0


class Ordered(msgspec.Struct):
    order_id: str


class Acknowledged(msgspec.Struct):
    id: str
    status: str


@dataclass(frozen=True)
class Evidence:
    load: Load
    history: History
    replicas: int = 1
    counters: Mapping[str, Counter] = field(default_factory=dict)
    books: Books = field(default_factory=Books)
    faults: Sequence[tuple[float, str]] = ()
    # Why a family of counters could not be read.
    missing: Mapping[str, str] = field(default_factory=dict)
    probe_us: float | None = None

    def counters_of(self, family: str) -> dict[str, Counter]:
        return {name.partition(":")[2]: one for name, one in self.counters.items() if name.startswith(f"{family}:")}

    @cached_property
    def audit(self) -> shipments.Audit:
        told = []
        for slot, _, body in self._sent("POST", "/api/fulfillments"):
            if self.history.status[slot] in (201, 202, 424):
                reply = msgspec.json.decode(self.history.bodies[slot], type=Acknowledged)
                told.append(Told(msgspec.json.decode(body, type=Ordered).order_id, reply.id, reply.status))
        return shipments.audit(told, self.books.shipped_orders, self.books.fulfillments)

    @property
    def writes(self) -> Iterator[tuple[int, staleness.Write]]:
        """With their slots."""
        history = self.history
        for slot, path, body in self._sent("PATCH", "/api/products/"):
            product, price = int(path.rpartition("/")[2]), msgspec.json.decode(body, type=Priced).price
            acknowledged_s = history.done_s[slot] if history.status[slot] == 200 else math.inf
            yield slot, staleness.Write(product, price, history.sent_s[slot], acknowledged_s)

    @cached_property
    def stale_ages_s(self) -> list[float] | None:
        """None if no write returned or nothing was read, since then nothing could have been stale."""
        history = self.history
        writes = [write for _, write in self.writes]
        read_slots = [slot for slot, _, _ in self._sent("GET", "/api/products") if history.outcome[slot] == OK]
        if not read_slots or all(math.isinf(write.acknowledged_s) for write in writes):
            return None
        written = {write.product for write in writes}
        prices = {body: _prices(body, written) for body in {history.bodies[slot] for slot in read_slots}}
        reads = (staleness.Read(history.sent_s[slot], prices[history.bodies[slot]]) for slot in read_slots)
        return list(staleness.stale_ages_s(writes, reads))

    def _sent(self, method: str, path: str) -> Iterator[tuple[int, str, str]]:
        """The slot, path and body of each such request that was sent."""
        history = self.history
        for kind, request in enumerate(self.load.mix):
            if request.method.upper() == method and request.path.startswith(path):
                for slot in np.flatnonzero((history.kind == kind) & ~np.isnan(history.sent_s)).tolist():
                    key, number = int(history.key[slot]), int(history.number[slot])
                    yield slot, fill(request.path, key, number), fill(request.body, key, number)


def _prices(body: bytes, wanted: set[int]) -> dict[int, float]:
    found: Priced | list[Priced] = msgspec.json.decode(body, type=Priced | list[Priced])
    return {one.id: one.price for one in (found if isinstance(found, list) else [found]) if one.id in wanted}
