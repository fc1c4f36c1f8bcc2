"""A dependency's switches at work, and its counters."""

import asyncio
from collections import Counter
from random import Random

import msgspec

from scalelab_service.dependencies.switches import Switches


class Switchboard:
    def __init__(self, random: Random) -> None:
        self.switches = Switches()
        self.random = random
        self.counts = Counter(calls=0, in_flight=0)
        self.changed = asyncio.Event()

    async def delay(self) -> None:
        """Hang, then dawdle, as the switches say."""
        await self.hang()
        if delay_s := self.draw_delay_s():
            await asyncio.sleep(delay_s)

    def draw_delay_s(self) -> float:
        switches = self.switches
        if (switches.delay_ms or switches.jitter_ms) and self.random.random() < switches.delay_share:
            return (switches.delay_ms + self.random.uniform(0, switches.jitter_ms)) / 1000
        return 0

    async def hang(self) -> None:
        while self.switches.hang:
            await self.changed.wait()

    def fails(self) -> bool:
        return self.random.random() < self.switches.fail_share

    def set(self, switches: Switches) -> None:
        self.switches = switches
        self.changed.set()
        self.changed = asyncio.Event()

    async def serve_control(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """One line in: new switches as JSON, or nothing. One line out: the counts."""
        if line := (await reader.readline()).strip():
            self.set(msgspec.json.decode(line, type=Switches))
        writer.write(msgspec.json.encode(dict(self.counts)) + b"\n")
        writer.close()
