"""Load shedding: refuse work at once when enough is already under way.

A queue in front of a saturated resource adds no throughput, only waiting. With at most `limit` calls in flight,
Little's law bounds every admitted call's time at limit / throughput, and the rest learn at once to come back later.
"""

from dataclasses import dataclass


class Overloaded(Exception):
    pass


@dataclass
class ConcurrencyLimit:
    """Use as `with limit:`. Leaving the block has no await, so cancellation cannot leak a slot."""

    limit: float
    in_flight: int = 0

    def __enter__(self) -> None:
        if self.in_flight >= self.limit:
            raise Overloaded
        self.in_flight += 1

    def __exit__(self, *_: object) -> None:
        self.in_flight -= 1
