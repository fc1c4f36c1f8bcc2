"""Coalescing: callers who want the same thing at the same time share one piece of work.

A caller who joins gets an answer that may have been read before it asked. Where that matters, put a version in the key.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable


class SingleFlight[T]:
    def __init__(self) -> None:
        self._flights: dict[Hashable, asyncio.Task[T]] = {}

    async def run(self, key: Hashable, work: Callable[[], Awaitable[T]]) -> T:
        if key not in self._flights:
            self._flights[key] = asyncio.create_task(self._fly(key, work))
        # The work belongs to no caller, so one that is cancelled does not take the others with it.
        return await asyncio.shield(self._flights[key])

    async def _fly(self, key: Hashable, work: Callable[[], Awaitable[T]]) -> T:
        try:
            return await work()
        finally:
            del self._flights[key]
