"""A cache in this process, in front of Redis. A read can be stale by `near_ttl_s`, and never by more."""

import time

from scalelab_service.metrics import Metrics
from scalelab_service.patterns.local_cache import LocalCache
from scalelab_service.shop.redis_tier import Load, RedisTier

MAX_ENTRIES = 10_000


class LocalTier:
    def __init__(self, behind: RedisTier, ttl_s: float, metrics: Metrics) -> None:
        self._behind = behind
        self._cache: LocalCache[bytes] = LocalCache(MAX_ENTRIES, ttl_s, time.monotonic)
        self._hits, self._misses = (metrics.cache_reads.labels("local", result) for result in ("hit", "miss"))

    async def read(self, key: str, load: Load) -> bytes:
        if (value := self._cache.get(key)) is not None:
            self._hits.inc()
            return value
        self._misses.inc()
        read_at = time.monotonic()
        value = await self._behind.read(key, load)
        self._cache.put(key, value, read_at)
        return value
