"""A server whose true answers are known. Its first argument says how it treats every path but /ready."""

import asyncio
import itertools
import os
import sys
import time

MODE = sys.argv[1]
served = itertools.count()
first_at = None


async def answer(writer, head, body):
    global first_at
    number, status, headers, text = next(served), 200, "", b"hello"
    if MODE == "mixed":
        await asyncio.sleep(0.5 if number % 10 == 0 else 0.1)
    elif MODE == "stall" and number:
        # The first request of the load starts the clock. From its first second to its second, nothing moves.
        first_at = first_at or time.monotonic()
        if 1 <= (elapsed := time.monotonic() - first_at) < 2:
            await asyncio.sleep(2 - elapsed)
    elif MODE == "shed" and number % 4:
        status = 503
    elif MODE == "degraded" and number % 2:
        headers = "X-Degraded: yes\r\n"
    elif MODE == "wrong" and number % 2:
        text = b"other"
    elif MODE == "one":
        text = b"1"
    elif MODE == "hang" and number:
        await asyncio.sleep(3600)
    elif MODE in ("reset", "cut") and number % 5 == 4:
        if MODE == "cut":
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nhalf")
            await asyncio.sleep(0.02)
        writer.transport.abort()
        return
    elif MODE == "echo":
        print(repr(head + body), flush=True)
    elif MODE == "burn":
        sum(range(int(sys.argv[2])))
    writer.write(f"HTTP/1.1 {status} X\r\n{headers}Content-Length: {len(text)}\r\n\r\n".encode() + text)


async def serve(reader, writer):
    try:
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            length = head.lower().partition(b"content-length:")[2].partition(b"\r")[0]
            body = await reader.readexactly(int(length or 0))
            if b" /ready" in head:
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
            else:
                await answer(writer, head, body)
    except OSError, EOFError:
        writer.close()


async def main():
    server = await asyncio.start_server(serve, "127.0.0.1", int(os.environ["PORT"]), backlog=1024)
    await server.serve_forever()


asyncio.run(main())
