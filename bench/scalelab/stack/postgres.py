"""A private Postgres. initdb runs once a workspace, and each stack gets a copy of what it made."""

import hashlib
import hmac
import os
import shutil
import signal
import subprocess
import threading
from base64 import b64encode
from dataclasses import dataclass, replace
from pathlib import Path
from weakref import WeakKeyDictionary

import psycopg

from scalelab.stack import linux, tools
from scalelab.stack.process import Launch
from scalelab.stack.workspace import Workspace

USER = "lab"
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
OWN_SESSION = "-c pg_stat_statements.track=none"

_templates: WeakKeyDictionary[Workspace, tuple[tools.Tool, Path]] = WeakKeyDictionary()
_making_template = threading.Lock()


@dataclass(frozen=True)
class Postgres:
    workspace: Workspace
    port: int

    def url(self, port: int | None = None) -> str:
        return f"postgresql://{USER}:{self.workspace.password}@127.0.0.1:{port or self.port}/postgres?sslmode=disable"

    def connect(self) -> psycopg.Connection:
        try:
            return psycopg.connect(self.url(), autocommit=True, connect_timeout=2, options=OWN_SESSION)
        except psycopg.OperationalError as error:
            raise ConnectionError(str(error).strip()) from None

    def launch(self, folder: Path, logs: Path, connections: int, cores: linux.Cores) -> Launch:
        with _making_template:
            if self.workspace not in _templates:
                _templates[self.workspace] = _template(self.workspace, logs)
        tool, template = _templates[self.workspace]
        data = folder / "postgres"
        subprocess.run(["cp", "-Rp", template, data], check=True)
        settings = SETTINGS | {"port": str(self.port), "max_connections": str(connections)}
        return Launch(
            "postgres",
            [tool.path, "-D", data, *(f"--{name}={value}" for name, value in settings.items())],
            env=tool.env | {"LC_ALL": "C"},
            ready=lambda: self.connect().close(),
            cores=cores,
            account=self.workspace.unprivileged,
            stop_signal=signal.SIGINT,
            # Its immediate shutdown: as abrupt as SIGKILL for the data, but it frees the shared memory.
            kill_signal=signal.SIGQUIT,
            end_signal=signal.SIGQUIT,
        )


def _verifier(password: str) -> str:
    """SCRAM's, with one iteration. More would slow every connection, and a random password needs no stretching."""
    salt = os.urandom(16)
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, 1)
    client_key, server_key = (hmac.digest(salted, name, "sha256") for name in (b"Client Key", b"Server Key"))
    parts = (salt, hashlib.sha256(client_key).digest(), server_key)
    return "SCRAM-SHA-256$1:{}${}:{}".format(*(b64encode(part).decode() for part in parts))


def _template(workspace: Workspace, logs: Path) -> tuple[tools.Tool, Path]:
    tool, folder = tools.require("postgres"), workspace.new_folder()
    data, password = folder / "data", folder / "password"
    data.mkdir(mode=0o700)
    password.write_text(_verifier(workspace.password))
    if workspace.unprivileged:
        for path in (data, password):
            os.chown(path, *workspace.unprivileged)
        if tool.unpacked_in:
            # Root's cache is closed to the account that Postgres runs as.
            copy = shutil.copytree(tool.unpacked_in, folder / "tool", True, shutil.ignore_patterns("locale", "bitcode"))
            tool = replace(tool, path=copy / tool.path.relative_to(tool.unpacked_in), unpacked_in=copy)
    options = ["--no-sync", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--wal-segsize=1"]
    command = [str(tool.path.with_name("initdb")), "-D", str(data), "-U", USER, f"--pwfile={password}", *options]
    # With TZ set, initdb does not search every zone for the system's.
    env = tool.env | {"LC_ALL": "C", "TZ": "UTC"}
    workspace.run(Launch("initdb", command, env=env, account=workspace.unprivileged), logs)
    return tool, data
