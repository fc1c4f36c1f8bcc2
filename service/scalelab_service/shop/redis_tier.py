"""The Redis cache, composed from the caching patterns that the settings turn on."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from random import Random

from scalelab_service.metrics import Metrics
from scalelab_service.patterns.fenced_cache import Entry, FencedCache
from scalelab_service.patterns.hash_ring import HashRing
from scalelab_service.patterns.key_splitting import KeySplitting
from scalelab_service.patterns.lease import Lease
from scalelab_service.patterns.refresh_ahead import RefreshAhead
from scalelab_service.patterns.shared_reads import SharedReads
from scalelab_service.patterns.single_flight import SingleFlight
from scalelab_service.patterns.ttl_jitter import jittered_ttl_s
from scalelab_service.problems import Unavailable
from scalelab_service.redis_link import RedisDown, RedisLink
from scalelab_service.settings import ServiceSettings

Load = Callable[[], Awaitable[bytes]]


class Shard:
    def __init__(self, link: RedisLink, share_reads: bool, metrics: Metrics, random: Random) -> None:
        self.link = link
        self.cache = FencedCache(link.connect, time.time, random)
        self._reads = metrics.shard_reads.labels(link.name)
        self.look_up = SharedReads(self._read_all, time.monotonic).read if share_reads else self._read_one

    def _read_all(self, keys: Sequence[str]) -> Awaitable[list[Entry]]:
        self._reads.inc(len(keys))
        return self.cache.look_up(keys)

    async def _read_one(self, key: str) -> Entry:
        return (await self._read_all([key]))[0]


class RedisTier:
    def __init__(
        self, links: Sequence[RedisLink], hot_keys: Collection[str], settings: ServiceSettings, metrics: Metrics
    ) -> None:
        self._settings = settings
        self._random = Random()
        shards = [Shard(link, settings.share_reads, metrics, self._random) for link in links]
        home_of = lru_cache(4096)(HashRing({shard.link.name: shard for shard in shards}).node_for)
        self._placement = KeySplitting(hot_keys, shards, home_of, self._random)
        self._flights: SingleFlight[bytes] = SingleFlight()
        # A lease outlasts a query that first had to queue for a connection.
        self._lease = Lease(max(1, 5 * settings.query_ms / 1000), time.monotonic, asyncio.sleep)
        self._refresh = RefreshAhead(settings.cache_ttl_s / 4, time.time)
        self._hits, self._misses, self._bypasses = (
            metrics.cache_reads.labels("redis", result) for result in ("hit", "miss", "bypass")
        )
        self._loads, self._refreshes, self._fences = map(metrics.cache_events.labels, ("load", "refresh", "fence"))

    async def read(self, key: str, load: Load) -> bytes:
        shard = self._placement.for_read(key)
        try:
            entry = await shard.look_up(key)
            if entry.value is None:
                self._misses.inc()
                return await self._await_reload(shard, key, entry, load)
        except RedisDown:
            self._bypasses.inc()
            return await load()
        self._hits.inc()
        if self._settings.refresh_ahead and self._refresh.is_due(entry.expires_at):
            self._refresh.start((shard, key), partial(self._reload, shard, key, entry, load))
        return entry.value

    async def fence(self, keys: Sequence[str], *, everywhere: bool) -> None:
        """`everywhere` also reaches the copies of a replica that splits other keys than this one does."""
        for key in keys:
            for shard in self._placement.shards if everywhere else self._placement.for_write(key):
                await shard.cache.fence(key)
        self._fences.inc()

    async def fence_for_others(self, keys: Sequence[str]) -> None:
        """This replica has no cache, so its writes do not depend on Redis. But one beside it may have."""
        with suppress(RedisDown):
            await self.fence(keys, everywhere=True)

    async def _await_reload(self, shard: Shard, key: str, seen: Entry, load: Load) -> bytes:
        """Waiters on a shared load hold no slot, so only time bounds their number when Postgres hangs."""
        bounded = self._settings.coalescing and self._settings.max_in_flight != "off"
        try:
            async with asyncio.timeout(3 * self._lease.lease_s if bounded else None):
                return await self._reload(shard, key, seen, load)
        except TimeoutError:
            raise Unavailable("The database does not answer.") from None

    async def _reload(self, shard: Shard, key: str, seen: Entry, load: Load) -> bytes:
        generation = seen.generation or await shard.cache.take_generation(key)

        async def look_again() -> bytes | None:
            entry = await shard.look_up(key)
            return None if entry.expires_at == seen.expires_at else entry.value

        async def load_and_store() -> bytes:
            value = await load()
            (self._loads if seen.value is None else self._refreshes).inc()
            ttl_s = jittered_ttl_s(self._settings.cache_ttl_s, self._settings.ttl_jitter, self._random)
            with suppress(RedisDown):
                await shard.cache.store(key, generation, value, ttl_s)
            return value

        async def fill() -> bytes:
            if self._settings.lease:
                return await self._lease.run(shard.link, f"lease:{key}:{generation.hex()}", look_again, load_and_store)
            # The last flight may have landed between this caller's miss and now.
            found = await look_again() if self._settings.coalescing else None
            return await load_and_store() if found is None else found

        # With the generation in the key, nobody joins a query that began before a write.
        return await (self._flights.run((key, generation), fill) if self._settings.coalescing else fill())
