"""Where carts live: in this process, which ties a user to a replica, or in Redis, which does not."""

import time
from collections import Counter

from scalelab_service.patterns.local_cache import LocalCache
from scalelab_service.redis_link import RedisLink

Cart = dict[int, int]  # quantities by product id
IDLE_S = 1800
MAX_IN_MEMORY = 100_000
# Redis has no empty hash, so a new cart holds this field.
OPENED = b"opened"


class MemoryCarts:
    def __init__(self) -> None:
        self._carts: LocalCache[Counter[int]] = LocalCache(MAX_IN_MEMORY, IDLE_S, time.monotonic)

    async def open(self, session: str) -> None:
        self._carts.put(session, Counter(), time.monotonic())

    async def add(self, session: str, items: Cart) -> Cart | None:
        """Add the items, if any, and return the cart, which then lasts another IDLE_S."""
        if (cart := self._carts.get(session)) is not None:
            cart.update(items)
            self._carts.put(session, cart, time.monotonic())
        return cart


class RedisCarts:
    """Bounded by Redis's `maxmemory`."""

    def __init__(self, link: RedisLink) -> None:
        self._link = link

    async def open(self, session: str) -> None:
        async with self._link.connect() as redis, redis.pipeline() as transaction:
            transaction.hset(f"cart:{session}", OPENED, 1)
            transaction.expire(f"cart:{session}", IDLE_S)
            await transaction.execute()

    async def add(self, session: str, items: Cart) -> Cart | None:
        key = f"cart:{session}"
        async with self._link.connect() as redis, redis.pipeline() as transaction:
            if items and not await redis.exists(key):
                return None
            for product_id, quantity in items.items():
                transaction.hincrby(key, str(product_id), quantity)
            transaction.expire(key, IDLE_S)
            transaction.hgetall(key)
            fields: dict[bytes, bytes] = (await transaction.execute())[-1]
        if fields.pop(OPENED, None) is None:
            return None
        return {int(product_id): int(quantity) for product_id, quantity in fields.items()}
