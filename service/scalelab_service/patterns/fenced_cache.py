"""Cache-aside that a slow reader cannot poison.

Deleting an entry on a write is not enough: a query that began before the write can fill the cache after it.
So each key has a generation, a random token beside the value:

- A reader takes the generation before it queries, and stores its value under that generation.
- A value counts only while its generation is the key's current one.
- A writer fences the key, by deleting the generation, while it holds the row's lock and before it commits.
  If Redis does not confirm, it rolls back.
- A query waits for any writer that holds the lock.

A reader that took its generation before the fence stores a value that nobody will accept. One that took it after
waits for the commit and reads the new row. No step depends on timing, and losing Redis's data only costs misses.
"""

import struct
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from random import Random
from typing import NamedTuple, cast

from redis.asyncio import Redis

HEADER = struct.Struct("8sd")  # the generation, and when the value expires
GENERATION_SPARE_MS = 60_000


class Entry(NamedTuple):
    generation: bytes | None
    value: bytes | None = None
    expires_at: float = 0.0


def _entry_of(generation: bytes | None, stored: bytes | None) -> Entry:
    if generation is None or stored is None or not stored.startswith(generation):
        return Entry(generation)
    return Entry(generation, stored[HEADER.size :], HEADER.unpack_from(stored)[1])


@dataclass(frozen=True)
class FencedCache:
    connect: Callable[[], AbstractAsyncContextManager[Redis]]
    wall_clock: Callable[[], float]
    random: Random

    async def look_up(self, keys: Sequence[str]) -> list[Entry]:
        async with self.connect() as redis:
            found = cast(list[bytes | None], await redis.mget([*(f"generation:{key}" for key in keys), *keys]))
        return list(map(_entry_of, found, found[len(keys) :], strict=False))

    async def take_generation(self, key: str) -> bytes:
        async with self.connect() as redis, redis.pipeline() as transaction:
            transaction.set(f"generation:{key}", self.random.randbytes(8), nx=True, px=GENERATION_SPARE_MS)
            transaction.get(f"generation:{key}")
            generation: bytes = (await transaction.execute())[1]
        return generation

    async def store(self, key: str, generation: bytes, value: bytes, ttl_s: float) -> None:
        ttl_ms = max(1, round(ttl_s * 1000))
        async with self.connect() as redis, redis.pipeline(transaction=False) as batch:
            batch.set(key, HEADER.pack(generation, self.wall_clock() + ttl_s) + value, px=ttl_ms)
            batch.pexpire(f"generation:{key}", ttl_ms + GENERATION_SPARE_MS)
            await batch.execute()

    async def fence(self, key: str) -> None:
        async with self.connect() as redis:
            await redis.delete(f"generation:{key}", key)
