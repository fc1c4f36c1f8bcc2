"""Shared reads: concurrent readers share one round trip, whatever their keys, and lose no freshness.

A reader joins only a read that has not been sent yet. One already under way may have been answered before a write
that this reader has seen finish. So while a read is out, newcomers gather for the next one. They do not wait
long for a read that is stuck, or each would sit through its timeout and then their own.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from itertools import chain
from typing import Any

PATIENCE_S = 0.02


class SharedReads[T]:
    def __init__(self, read_all: Callable[[Sequence[str]], Awaitable[Sequence[T]]], clock: Callable[[], float]) -> None:
        self._read_all = read_all
        self._clock = clock
        self._gathering: defaultdict[str, list[asyncio.Future[T]]] = defaultdict(list)
        self._senders: set[asyncio.Task[Any] | None] = set()
        self._stuck_at = 0.0

    def read(self, key: str) -> Awaitable[T]:
        if not self._senders or self._clock() >= self._stuck_at:
            self._senders.add(asyncio.create_task(self._send()))
            self._stuck_at = self._clock() + PATIENCE_S
        reader: asyncio.Future[T] = asyncio.Future()
        self._gathering[key].append(reader)
        return reader

    async def _send(self) -> None:
        while gathered := self._gathering:
            self._gathering, self._stuck_at = defaultdict(list), self._clock() + PATIENCE_S
            try:
                for readers, value in zip(gathered.values(), await self._read_all(list(gathered)), strict=True):
                    for reader in readers:
                        if not reader.done():
                            reader.set_result(value)
            except Exception as error:
                for reader in chain.from_iterable(gathered.values()):
                    if not reader.done():
                        reader.set_exception(error)
        self._senders.remove(asyncio.current_task())
