"""Serve one replica on Granian: `python -m scalelab_service.serve PORT WORKERS`."""

import gc
import logging
import sys

from granian.constants import HTTPModes, Interfaces, Loops
from granian.log import LogLevels
from granian.server.mp import MPServer, WorkerProcess

# With the default of 700, the requests in flight alone would start a collection every few requests.
ALLOCATIONS_A_COLLECTION = 10_000


def load_app() -> object:
    """Runs in each worker."""
    from scalelab_service.app import create_app
    from scalelab_service.settings import Deployment

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("psycopg.pool").setLevel(logging.WARNING)
    # The imported modules live for ever. Walking them would stall every full collection for tens of milliseconds.
    gc.freeze()
    return create_app(Deployment.from_environment())


def serve(port: int, workers: int) -> None:
    gc.set_threshold(ALLOCATIONS_A_COLLECTION)
    # A spawned worker would load Python and Granian again, which is a quarter of a replica's start.
    WorkerProcess._spawn_method = "fork" if sys.platform == "linux" else "spawn"
    server = MPServer(
        "scalelab_service.serve:load_app",
        factory=True,
        address="127.0.0.1",
        port=port,
        workers=workers,
        interface=Interfaces.ASGI,
        loop=Loops.uvloop,
        http=HTTPModes.http1,
        websockets=False,
        log_level=LogLevels.warning,
        backlog=4096,
        # Granian's own cap on waiting requests would shed load in the arms that are meant not to.
        backpressure=1_000_000,
        workers_kill_timeout=2,
    )
    server.serve()


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:]))
