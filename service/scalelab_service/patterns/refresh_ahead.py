"""Refresh ahead: a hit on an entry near its end reloads it in the background, so a hot key never expires.

Only keys that are read get refreshed, so a cold key still costs nothing.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress


class RefreshAhead:
    def __init__(self, ahead_s: float, clock: Callable[[], float]) -> None:
        self._ahead_s = ahead_s
        self._clock = clock
        self._refreshing: dict[Hashable, asyncio.Task[None]] = {}

    def is_due(self, expires_at: float) -> bool:
        return self._clock() >= expires_at - self._ahead_s

    def start(self, key: Hashable, reload: Callable[[], Awaitable[object]]) -> None:
        if key not in self._refreshing:
            self._refreshing[key] = asyncio.create_task(self._refresh(key, reload))

    async def _refresh(self, key: Hashable, reload: Callable[[], Awaitable[object]]) -> None:
        try:
            # Nobody waits for this. The entry is still good, and the next hit tries again.
            with suppress(Exception):
                await reload()
        finally:
            del self._refreshing[key]
