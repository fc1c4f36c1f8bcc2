"""A TCP proxy that counts the calls to a server, and can make them slow, fail or hang.

A call is all that a client sends until the server next sends something: one round trip, in any protocol.
"""

import asyncio
import re
import time
from asyncio import StreamReader, StreamWriter
from contextlib import closing, suppress
from dataclasses import dataclass, field

from scalelab.proxy.switchboard import Switchboard

CHUNK_BYTES = 65_536
HELD_CHUNKS = 256
HTTP_REQUEST = re.compile(rb"[A-Z]+ \S+ HTTP/1\.[01]\r\n")
HTTP_ERROR = b"HTTP/1.1 500 Internal Server Error\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
# For the rest of a failed request to arrive. Closing with it unread would reset the connection.
LINGER_S = 1


@dataclass
class Connection:
    from_client: StreamReader
    to_client: StreamWriter
    from_server: StreamReader
    to_server: StreamWriter
    in_call: bool = False
    # Chunks wait side by side, so that a request sent in pieces is not delayed once for each piece.
    held: asyncio.Queue[tuple[float, bytes]] = field(default_factory=lambda: asyncio.Queue(HELD_CHUNKS))


class Proxy:
    def __init__(self, upstream_port: int, board: Switchboard) -> None:
        self._upstream_port = upstream_port
        self._board = board

    async def serve(self, from_client: StreamReader, to_client: StreamWriter) -> None:
        with closing(to_client), suppress(OSError):
            connection = Connection(from_client, to_client, *await self._connect())
            with closing(connection.to_server):
                try:
                    async with asyncio.TaskGroup() as group:
                        group.create_task(self._hold(connection))
                        group.create_task(self._release(connection))
                        await self._answer(connection)
                except* OSError:
                    pass

    async def _connect(self) -> tuple[StreamReader, StreamWriter]:
        """`localhost` may mean either address to a server."""
        try:
            return await asyncio.open_connection("127.0.0.1", self._upstream_port)
        except ConnectionRefusedError:
            return await asyncio.open_connection("::1", self._upstream_port)

    async def _hold(self, connection: Connection) -> None:
        delay_s = 0.0
        while chunk := await connection.from_client.read(CHUNK_BYTES):
            if not connection.in_call:
                connection.in_call, delay_s = True, self._board.draw_delay_s()
                self._board.counts["calls"] += 1
                if self._board.fails():
                    await self._fail(connection, chunk)
            await connection.held.put((time.monotonic() + delay_s, chunk))
        await connection.held.put((0, b""))

    async def _fail(self, connection: Connection, chunk: bytes) -> None:
        """An HTTP client gets a 500, and any other loses its connection."""
        if HTTP_REQUEST.match(chunk):
            connection.to_client.write(HTTP_ERROR)
            async with asyncio.timeout(LINGER_S):
                await connection.from_client.read()
        raise ConnectionResetError

    async def _release(self, connection: Connection) -> None:
        while True:
            due_at, chunk = await connection.held.get()
            await self._board.hang()
            if (wait_s := due_at - time.monotonic()) > 0:
                await asyncio.sleep(wait_s)
            if not chunk:
                # A client that has finished sending may still be reading.
                return connection.to_server.write_eof()
            connection.to_server.write(chunk)
            await connection.to_server.drain()

    async def _answer(self, connection: Connection) -> None:
        while chunk := await connection.from_server.read(CHUNK_BYTES):
            connection.in_call = connection.in_call and chunk.startswith(b"HTTP/1.1 100 ")
            connection.to_client.write(chunk)
            await connection.to_client.drain()
        raise ConnectionAbortedError
