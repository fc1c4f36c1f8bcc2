"""A private Postgres."""

import signal
from dataclasses import dataclass
from pathlib import Path

import psycopg

from scalelab.errors import HarnessFailed
from scalelab.hosts import linux
from scalelab.hosts.process import Launch
from scalelab.hosts.workspace import Workspace
from scalelab.stack.cluster import USER, make_cluster

SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "shared_buffers": "32MB",
    # Inside the data folder, where a crash leaves nothing behind.
    "dynamic_shared_memory_type": "mmap",
    "jit": "off",
    "shared_preload_libraries": "pg_stat_statements",
    "pg_stat_statements.track_utility": "off",
}
# The harness's own statements are not the service's.
OWN_SESSION = "-c pg_stat_statements.track=none -c application_name=scalelab"


@dataclass(frozen=True)
class Postgres:
    workspace: Workspace
    port: int
    fsync: bool

    def url(self, port: int | None = None) -> str:
        return f"postgresql://{USER}:{self.workspace.password}@127.0.0.1:{port or self.port}/postgres?sslmode=disable"

    def connect(self) -> psycopg.Connection:
        try:
            return psycopg.connect(self.url(), autocommit=True, connect_timeout=2, options=OWN_SESSION)
        except psycopg.OperationalError as error:
            raise ConnectionError(str(error).strip()) from None

    def launch(self, folder: Path, logs: Path, connections: int, cores: linux.Cores) -> Launch:
        if self.fsync and not self.workspace.on_disk:
            raise HarnessFailed("/tmp and /var/tmp are both in memory, so Postgres would never wait for a disk")
        data = folder / "postgres"
        tool = make_cluster(self.workspace, data, logs)
        settings = SETTINGS | {"port": str(self.port), "max_connections": str(connections), "fsync": str(self.fsync)}
        return Launch(
            "postgres",
            [tool.path, "-D", data, *(f"--{name}={value}" for name, value in settings.items())],
            env=tool.env | {"LC_ALL": "C"},
            role="store",
            ready=lambda: self.connect().close(),
            cores=cores,
            account=self.workspace.unprivileged,
            stop_signal=signal.SIGINT,
            # Its immediate shutdown: as abrupt as SIGKILL for the data, but it frees the shared memory.
            kill_signal=signal.SIGQUIT,
            end_signal=signal.SIGQUIT,
        )
