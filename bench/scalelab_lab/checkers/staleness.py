"""Find reads that gave a price which a finished write had already replaced."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple


class Write(NamedTuple):
    """Each write of a product must have its own price. One that was not acknowledged may land at any later time."""

    product: int
    price: float
    sent_s: float
    acknowledged_s: float = math.inf


class Read(NamedTuple):
    sent_s: float
    prices: dict[int, float]
    slot: int = 0


class Stale(NamedTuple):
    """A read, with how long before it was sent its price had been replaced for certain."""

    age_s: float
    slot: int
    product: int
    price: float


def stale_reads(writes: Iterable[Write], reads: Iterable[Read]) -> Iterator[Stale]:
    """Each by its stalest price.

    Writes that overlap may land in either order. So a price is certainly replaced only once a write has returned
    that was sent after this price's own write returned.
    """
    by_product = defaultdict(list)
    for write in sorted(writes, key=lambda write: write.sent_s):
        by_product[write.product].append(write)
    replaced_s: dict[tuple[int, float | None], float] = {}
    for product, own in by_product.items():
        sent_s = [write.sent_s for write in own]
        first_acknowledged_s = [*accumulate((w.acknowledged_s for w in reversed(own)), min, initial=math.inf)][::-1]
        # A price that no write made is the one that the product began with.
        replaced_s[product, None] = first_acknowledged_s[0]
        for write in own:
            replaced_s[product, write.price] = first_acknowledged_s[bisect_right(sent_s, write.acknowledged_s)]
    for read in reads:
        ages = (
            (read.sent_s - replaced_s.get((product, price), replaced_s[product, None]), product)
            for product, price in read.prices.items()
            if product in by_product
        )
        age_s, product = max(ages, default=(0, 0))
        if age_s > 0:
            yield Stale(age_s, read.slot, product, read.prices[product])
