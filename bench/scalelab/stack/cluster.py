"""An empty Postgres data folder. initdb is slow, so the user's cache keeps an archive of what it made."""

import hashlib
import os
import secrets
import shutil
import subprocess
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from scalelab.errors import BadInput, HarnessFailed
from scalelab.hosts.process import Launch
from scalelab.hosts.workspace import Workspace
from scalelab.results.files import write_atomically
from scalelab.stack import tools
from scalelab.stack.debian import user_cache

USER = "lab"
INITDB = ["-U", USER, "--no-sync", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--wal-segsize=1"]
# With TZ set, initdb does not search every zone for the system's.
PLAIN = {"LC_ALL": "C", "TZ": "UTC"}

_prepared: WeakKeyDictionary[Workspace, tuple[tools.Tool, Path]] = WeakKeyDictionary()
_preparing = threading.Lock()


def make_cluster(workspace: Workspace, data: Path, logs: Path) -> tools.Tool:
    """Fill `data`, unless a seeded copy is there. Return the Postgres that can serve it."""
    with _preparing:
        if workspace not in _prepared:
            _prepared[workspace] = _prepare(workspace, logs)
    tool, archive = _prepared[workspace]
    if data.exists():
        return tool
    data.mkdir(mode=0o700)
    user, group = workspace.unprivileged or (None, None)
    remedy = f"Check that the disk has room, or remove {archive}."
    _run(["tar", "-xf", archive, "-C", data], remedy)
    _run(
        [tool.path, "--single", "-F", "-c", "exit_on_error=on", "-D", data, "postgres"],
        remedy,
        input=f"ALTER ROLE {USER} PASSWORD '{workspace.password}'\n".encode(),
        env=os.environ | tool.env | PLAIN,
        user=user,
        group=group,
        extra_groups=[] if user else None,
    )
    return tool


def _run(command: list[str | Path], remedy: str, **options: Any) -> None:
    try:
        subprocess.run(command, cwd="/", check=True, capture_output=True, **options)
    except OSError as error:
        raise HarnessFailed("could not make a database", f"{command[0]}: {error.strerror}") from None
    except subprocess.CalledProcessError as error:
        cause = error.stderr.decode(errors="replace")[-500:].strip()
        raise HarnessFailed("could not make a database", f"{cause}\n{remedy}") from None


def _prepare(workspace: Workspace, logs: Path) -> tuple[tools.Tool, Path]:
    tool, folder = tools.require("postgres"), workspace.new_folder()
    built = tool.path.stat()
    identity = repr((tool.path, built.st_size, built.st_mtime_ns, os.geteuid(), INITDB))
    cached = user_cache().absolute() / f"empty-postgres-{hashlib.sha256(identity.encode()).hexdigest()[:16]}.tar"
    if workspace.unprivileged and tool.unpacked_in:
        # Root's cache is closed to the account that Postgres runs as.
        copy = shutil.copytree(tool.unpacked_in, folder / "tool", True, shutil.ignore_patterns("locale", "bitcode"))
        tool = replace(tool, path=copy / tool.path.relative_to(tool.unpacked_in), unpacked_in=copy)
    if os.access(cached, os.R_OK):
        return tool, cached
    data, password, archive = folder / "data", folder / "password", folder / "empty.tar"
    data.mkdir(mode=0o700)
    password.write_text(secrets.token_hex(16))
    if workspace.unprivileged:
        for path in (data, password):
            os.chown(path, *workspace.unprivileged)
    command = [str(tool.path.with_name("initdb")), "-D", str(data), f"--pwfile={password}", *INITDB]
    workspace.run(Launch("initdb", command, env=tool.env | PLAIN, account=workspace.unprivileged), logs)
    _run(["tar", "-cf", archive, "-C", data, "."], "Check that the disk has room.")
    # A cache that cannot be written costs only time.
    with suppress(BadInput):
        write_atomically(cached, archive.read_bytes())
    return tool, archive
