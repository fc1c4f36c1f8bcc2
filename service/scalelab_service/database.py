"""The Postgres pool, behind the in-flight limit. While Postgres is down, callers are refused at once."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from typing import Any

from psycopg import AsyncConnection, OperationalError
from psycopg.errors import UndefinedTable
from psycopg_pool import AsyncConnectionPool

from scalelab_service.guard import Guard
from scalelab_service.problems import Unavailable

# The pool's own timeout must not act as a hidden limit on the queue.
POOL_WAIT_S = 3600
RECONNECT_EVERY_S = 0.1


class Database:
    def __init__(self, url: str, pool_size: int, guard: Guard) -> None:
        self._url = url
        self._pool_size = pool_size
        self._guard = guard
        self._pool: AsyncConnectionPool | None = None
        self._lost = asyncio.Event()

    async def open(self, *, fill: bool = True) -> None:
        """Wait for Postgres to be up and prepared. With `fill`, wait for all of the pool's connections too."""
        while not await self._answers():
            await asyncio.sleep(RECONNECT_EVERY_S)
        pool = AsyncConnectionPool(
            self._url,
            min_size=self._pool_size,
            timeout=POOL_WAIT_S,
            kwargs={"autocommit": True},
            open=False,
            reconnect_timeout=RECONNECT_EVERY_S,
            reconnect_failed=lambda pool: self._lost.set(),
        )
        await pool.open(wait=fill)
        self._pool = pool

    async def _answers(self) -> bool:
        try:
            async with await AsyncConnection.connect(self._url, connect_timeout=2) as probe:
                await probe.execute("SELECT FROM products LIMIT 0")
        except OperationalError, UndefinedTable:
            return False
        return True

    async def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            await pool.close(timeout=0.1)

    async def keep_open(self) -> None:
        """Replace a pool that lost its server. Left alone, it would make callers wait out a growing backoff."""
        while True:
            await self._lost.wait()
            self._lost.clear()
            if self._pool and await self._answers():
                await self._pool.check()
            else:
                await self.close()
                await self.open(fill=False)

    @asynccontextmanager
    async def connection(self, *, shed: bool = True) -> AsyncIterator[AsyncConnection[Any]]:
        """Pass `shed=False` to finish work that was already admitted."""
        pool = self._pool
        if pool is None:
            raise Unavailable("The database is down.")
        try:
            with self._guard.call() if shed else nullcontext():
                async with pool.connection() as connection:
                    try:
                        yield connection
                    finally:
                        if connection.broken and pool is self._pool:
                            self._lost.set()
        except OperationalError:
            raise Unavailable("The database is down.") from None

    async def rows(self, query: str, *values: object, shed: bool = True) -> list[Any]:
        async with self.connection(shed=shed) as connection:
            cursor = await connection.execute(query, values)
            return await cursor.fetchall()
