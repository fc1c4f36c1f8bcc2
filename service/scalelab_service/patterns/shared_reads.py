"""Shared reads: concurrent readers of a key share one round trip, and lose no freshness.

A reader joins only a read that has not been sent yet. One already under way may have been answered before a write
that this reader has seen finish. So while a read is out, newcomers gather for the next one.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class SharedReads(Generic[T]):
    def __init__(self, read: Callable[[str], Awaitable[T]]) -> None:
        self._read = read
        self._gathering: dict[str, list[asyncio.Future[T]]] = {}
        self._senders: set[asyncio.Task[None]] = set()

    def read(self, key: str) -> Awaitable[T]:
        if key not in self._gathering:
            self._gathering[key] = []
            sender = asyncio.create_task(self._send(key))
            self._senders.add(sender)
            sender.add_done_callback(self._senders.discard)
        reader: asyncio.Future[T] = asyncio.Future()
        self._gathering[key].append(reader)
        return reader

    async def _send(self, key: str) -> None:
        while readers := self._gathering[key]:
            self._gathering[key] = []
            try:
                value = await self._read(key)
            except Exception as error:
                for reader in readers:
                    if not reader.cancelled():
                        reader.set_exception(error)
            else:
                for reader in readers:
                    if not reader.cancelled():
                        reader.set_result(value)
        del self._gathering[key]
