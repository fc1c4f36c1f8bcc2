"""An empty Postgres data folder. initdb is slow, so the user's cache keeps an archive of what it made."""

import hashlib
import hmac
import os
import secrets
import shutil
import subprocess
import threading
from base64 import b64encode
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from weakref import WeakKeyDictionary

from scalelab.errors import BadInput, CannotMeasure
from scalelab.results.files import write_atomically
from scalelab.stack import tools
from scalelab.stack.debian import user_cache
from scalelab.stack.process import Launch
from scalelab.stack.workspace import Workspace

USER = "lab"
INITDB = ["-U", USER, "--no-sync", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--wal-segsize=1"]
# With TZ set, initdb does not search every zone for the system's.
PLAIN = {"LC_ALL": "C", "TZ": "UTC"}

_prepared: WeakKeyDictionary[Workspace, tuple[tools.Tool, Path]] = WeakKeyDictionary()
_preparing = threading.Lock()


def make_cluster(workspace: Workspace, data: Path, logs: Path) -> tools.Tool:
    """Fill `data`, with the workspace's password. Return the Postgres that can serve it."""
    with _preparing:
        if workspace not in _prepared:
            _prepared[workspace] = _prepare(workspace, logs)
    tool, archive = _prepared[workspace]
    data.mkdir(mode=0o700)
    user, group = workspace.unprivileged or (None, None)
    statement = f"ALTER ROLE {USER} PASSWORD '{_verifier(workspace.password)}'\n"
    alone = [str(tool.path), "--single", "-F", "-c", "exit_on_error=on", "-D", str(data), "postgres"]
    try:
        subprocess.run(["tar", "-xf", archive, "-C", data], check=True, capture_output=True)
        subprocess.run(
            alone,
            input=statement.encode(),
            env=tool.env | PLAIN,
            user=user,
            group=group,
            extra_groups=[] if user else None,
            cwd="/",
            check=True,
            capture_output=True,
        )
    except subprocess.CalledProcessError as error:
        cause = error.stderr.decode(errors="replace")[-500:].strip()
        raise CannotMeasure(f"Could not make a database: {cause}\nRemove {archive} and try again.") from None
    return tool


def _verifier(password: str) -> str:
    """SCRAM's, with one iteration. More would slow every connection, and a random password needs no stretching."""
    salt = os.urandom(16)
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, 1)
    client_key, server_key = (hmac.digest(salted, name, "sha256") for name in (b"Client Key", b"Server Key"))
    parts = (salt, hashlib.sha256(client_key).digest(), server_key)
    return "SCRAM-SHA-256$1:{}${}:{}".format(*(b64encode(part).decode() for part in parts))


def _prepare(workspace: Workspace, logs: Path) -> tuple[tools.Tool, Path]:
    tool, folder = tools.require("postgres"), workspace.new_folder()
    built = tool.path.stat()
    identity = repr((tool.path, built.st_size, built.st_mtime_ns, os.geteuid(), INITDB))
    cached = user_cache() / f"empty-postgres-{hashlib.sha256(identity.encode()).hexdigest()[:16]}.tar"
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
    subprocess.run(["tar", "-cf", archive, "-C", data, "."], check=True)
    # A cache that cannot be written costs only time.
    with suppress(BadInput):
        write_atomically(cached, archive.read_bytes())
    return tool, archive
