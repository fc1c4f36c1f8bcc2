"""The Postgres pool, behind the in-flight limit. A connection that was lost is opened again when it is next needed."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from typing import Any

import asyncpg

from scalelab_service.guard import Guard
from scalelab_service.problems import Unavailable

CONNECT_TIMEOUT_S = 2
RETRY_EVERY_S = 0.05
# What a server that is down, or is starting or stopping, can look like.
DOWN = (
    OSError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
)


async def _no_reset(connection: asyncpg.Connection) -> None:
    """No caller leaves a setting or a lock behind, and the pool's own reset would be one more query per call."""


async def wait_until_prepared(url: str) -> None:
    while True:
        with suppress(*DOWN):
            probe = await asyncpg.connect(url, timeout=CONNECT_TIMEOUT_S)
            try:
                if await probe.fetchval("SELECT to_regclass('products') IS NOT NULL"):
                    return
            finally:
                await probe.close()
        await asyncio.sleep(RETRY_EVERY_S)


class Database:
    def __init__(self, url: str, pool_size: int, guard: Guard) -> None:
        self._url = url
        self._pool_size = pool_size
        self._guard = guard
        # First come, first served. The pool by itself lets a newcomer pass those who wait.
        self._turns = asyncio.Semaphore(pool_size)

    async def open(self) -> None:
        """Wait for Postgres to be up and prepared, and for all of the pool's connections."""
        await wait_until_prepared(self._url)
        self._pool = await asyncpg.create_pool(
            self._url,
            min_size=self._pool_size,
            max_size=self._pool_size,
            max_queries=sys.maxsize,
            max_inactive_connection_lifetime=0,
            reset=_no_reset,
            timeout=CONNECT_TIMEOUT_S,
        )

    def close(self) -> None:
        self._pool.terminate()

    @asynccontextmanager
    async def connection(self, *, shed: bool = True) -> AsyncIterator[asyncpg.Connection]:
        """Pass `shed=False` to finish work that was already admitted."""
        try:
            with self._guard.call() if shed else nullcontext():
                async with self._turns, self._pool.acquire() as connection:
                    yield connection
        except DOWN:
            raise Unavailable("The database is down.") from None

    async def rows(self, query: str, *values: object, shed: bool = True) -> list[Any]:
        async with self.connection(shed=shed) as connection:
            rows: list[Any] = await connection.fetch(query, *values)
        return rows
