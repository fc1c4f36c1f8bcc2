"""A TCP proxy that gives Postgres or Redis the same fault switches as the HTTP dependencies.

Faults act on what the client sends, so a delay is added once a round trip. A failure resets the connection.
"""

import asyncio
import time
from asyncio import StreamReader, StreamWriter
from contextlib import closing, suppress

from scalelab_service.dependencies.switchboard import Switchboard

CHUNK_BYTES = 65_536
HELD_CHUNKS = 256


class Proxy:
    def __init__(self, upstream_port: int, board: Switchboard) -> None:
        self._upstream_port = upstream_port
        self._board = board

    async def serve(self, from_client: StreamReader, to_client: StreamWriter) -> None:
        with closing(to_client), suppress(OSError):
            from_server, to_server = await asyncio.open_connection("127.0.0.1", self._upstream_port)
            # Chunks wait side by side, so that a request sent in pieces is not delayed once a piece.
            held: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(HELD_CHUNKS)
            with closing(to_server):
                try:
                    async with asyncio.TaskGroup() as group:
                        group.create_task(self._hold(from_client, held))
                        group.create_task(self._release(held, to_server))
                        while chunk := await from_server.read(CHUNK_BYTES):
                            to_client.write(chunk)
                            await to_client.drain()
                        raise ConnectionAbortedError
                except* OSError:
                    pass

    async def _hold(self, from_client: StreamReader, held: asyncio.Queue[tuple[float, bytes]]) -> None:
        while chunk := await from_client.read(CHUNK_BYTES):
            if self._board.fails():
                raise ConnectionResetError
            await held.put((time.monotonic() + self._board.draw_delay_s(), chunk))
        await held.put((0, b""))

    async def _release(self, held: asyncio.Queue[tuple[float, bytes]], to_server: StreamWriter) -> None:
        while True:
            due_at, chunk = await held.get()
            await self._board.hang()
            await asyncio.sleep(max(0, due_at - time.monotonic()))
            if not chunk:
                raise ConnectionAbortedError
            to_server.write(chunk)
            await to_server.drain()
