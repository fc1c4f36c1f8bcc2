"""Serve one dependency: `python -m scalelab_service.dependencies NAME --port N --control SOCKET ...`."""

import argparse
import asyncio
import gc
import logging
from pathlib import Path
from random import Random

import uvloop
from aiohttp import web

from scalelab_service.dependencies.catalog import Catalog
from scalelab_service.dependencies.partner import Ledger, Partner
from scalelab_service.dependencies.proxy import Proxy
from scalelab_service.dependencies.switchboard import Switchboard


async def serve(options: argparse.Namespace) -> None:
    board = Switchboard(Random(f"{options.name}/{options.seed}"))
    if options.upstream_port:
        await asyncio.start_server(Proxy(options.upstream_port, board).serve, "127.0.0.1", options.port, backlog=4096)
    else:
        if options.name == "partner":
            # The partner finishes a call whose caller has left: that is what makes a timeout ambiguous.
            public = web.AppRunner(Partner(Ledger(options.ledger), board).app(), access_log=None)
        else:
            catalog = Catalog(options.name, board, options.work_ms / 1000)
            public = web.AppRunner(catalog.app(), access_log=None, handler_cancellation=True)
        await public.setup()
        await web.TCPSite(public, "127.0.0.1", options.port, backlog=4096).start()
    gc.freeze()
    control = await asyncio.start_unix_server(board.serve_control, options.control)
    await control.serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("name")
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--control", required=True)
    parser.add_argument("--ledger", type=Path)
    parser.add_argument("--work-ms", type=float, default=0)
    parser.add_argument("--upstream-port", type=int, help="be a proxy before this port")
    parser.add_argument("--seed", default="0")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    uvloop.run(serve(parser.parse_args()))
