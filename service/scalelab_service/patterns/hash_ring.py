"""Consistent hashing: nodes and keys hash onto one circle, and a key belongs to the next node round it.

A new node takes only the arcs before its own points, about 1/n of the keys, where `hash % n` would move nearly all.
Many points a node even out the arcs.
"""

from bisect import bisect
from collections.abc import Mapping
from hashlib import blake2b


def _position(text: str) -> int:
    # Not hash(): every process must agree.
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest())


class HashRing[T]:
    def __init__(self, nodes: Mapping[str, T], points: int = 256) -> None:
        ring = sorted((_position(f"{name}#{point}"), name) for name in nodes for point in range(points))
        self._positions = [position for position, _ in ring]
        self._owners = [nodes[name] for _, name in ring]

    def node_for(self, key: str) -> T:
        return self._owners[bisect(self._positions, _position(key)) % len(self._owners)]
