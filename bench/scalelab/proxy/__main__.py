"""Serve one proxy: `python -m scalelab.proxy UPSTREAM_PORT --port N --control SOCKET --seed TEXT`."""

import argparse
import asyncio

from scalelab.proxy.server import Proxy
from scalelab.proxy.switchboard import Switchboard, serve_with_switches


async def listen(options: argparse.Namespace, board: Switchboard) -> object:
    return await asyncio.start_server(
        Proxy(options.upstream_port, board).serve, "127.0.0.1", options.port, backlog=4096
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("upstream_port", type=int)
    serve_with_switches(parser, listen)
