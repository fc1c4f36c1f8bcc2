"""A dependency's switches at work, and its counters."""

import argparse
import asyncio
import gc
from collections import Counter
from collections.abc import Awaitable, Callable
from random import Random

import msgspec
import uvloop

from scalelab.proxy.switches import Switches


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


def serve_with_switches(
    parser: argparse.ArgumentParser, listen: Callable[[argparse.Namespace, Switchboard], Awaitable[object]]
) -> None:
    """The main program of a server that the harness controls. `listen` starts it, and returns what keeps it alive."""
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--control", required=True)
    parser.add_argument("--seed", default="0")
    options = parser.parse_args()

    async def serve() -> None:
        board = Switchboard(Random(options.seed))
        _server = await listen(options, board)
        gc.freeze()
        control = await asyncio.start_unix_server(board.serve_control, options.control)
        await control.serve_forever()

    uvloop.run(serve())
