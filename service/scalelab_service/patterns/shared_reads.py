"""Shared reads: concurrent readers share one round trip, whatever their keys, and lose no freshness.

A reader joins only a read that has not been sent yet. One already under way may have been answered before a write
that this reader has seen finish. So while a read is out, newcomers gather for the next one.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from itertools import chain
from typing import Generic, TypeVar

T = TypeVar("T")


class SharedReads(Generic[T]):
    def __init__(self, read_all: Callable[[Sequence[str]], Awaitable[Sequence[T]]]) -> None:
        self._read_all = read_all
        self._gathering: defaultdict[str, list[asyncio.Future[T]]] = defaultdict(list)
        self._sender: asyncio.Task[None] | None = None

    def read(self, key: str) -> Awaitable[T]:
        self._sender = self._sender or asyncio.create_task(self._send())
        reader: asyncio.Future[T] = asyncio.Future()
        self._gathering[key].append(reader)
        return reader

    async def _send(self) -> None:
        while gathered := self._gathering:
            self._gathering = defaultdict(list)
            try:
                for readers, value in zip(gathered.values(), await self._read_all(list(gathered)), strict=True):
                    for reader in readers:
                        if not reader.done():
                            reader.set_result(value)
            except Exception as error:
                for reader in chain.from_iterable(gathered.values()):
                    if not reader.done():
                        reader.set_exception(error)
        self._sender = None
