"""`scalelab fault`, `set`, `logs`, `psql` and `redis-cli`: the commands that reach into the live lab."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from scalelab.definition.calls import as_text
from scalelab.definition.conversion import check_name, convert
from scalelab.definition.faults import Fault
from scalelab.definition.settings import parse_assignments
from scalelab.errors import BadInput
from scalelab.live.protocol import Command, send
from scalelab.stack import tools


def fault(written: dict[str, Any]) -> None:
    wanted = convert(written, Fault)
    send(Command(fault=wanted))
    print(f"Done: {wanted}")


def change_settings(assignments: list[str]) -> None:
    changes = parse_assignments(assignments)
    for key, value in send(Command(changes=changes)).settings.items():
        if key in changes or not changes:
            print(f"{key} = {as_text(value)}")


def show_logs(names: list[str], lines: int, follow: bool) -> None:
    folder = Path(send(Command()).logs)
    known = sorted(path.stem for path in folder.glob("*.log"))
    for name in names:
        check_name(name, known, "process")
    os.chdir(folder)
    os.execvp("tail", ["tail", f"-n{lines}", *(["-f"] if follow else []), *(f"{name}.log" for name in names or known)])


def open_psql(arguments: list[str]) -> None:
    url = urlsplit(send(Command()).database_url)
    if not url.port:
        raise BadInput("This lab has no Postgres. Add it to service.needs.")
    # The password goes in the environment, because any account can read a command line.
    address = {"PGHOST": url.hostname, "PGPORT": url.port, "PGUSER": url.username, "PGPASSWORD": url.password}
    _become("psql", arguments, address | {"PGDATABASE": url.path[1:]})


def open_redis_cli(shard: int, arguments: list[str]) -> None:
    urls = send(Command()).redis_urls
    if shard > len(urls):
        raise BadInput(f"--shard {shard}: the lab has {len(urls)}.")
    url = urlsplit(urls[shard - 1])
    _become("redis-cli", ["-h", "127.0.0.1", "-p", str(url.port), *arguments], {"REDISCLI_AUTH": url.password})


def _become(name: str, arguments: list[str], settings: dict[str, Any]) -> None:
    tool = tools.require(name)
    env = {key: value for key, value in os.environ.items() if not key.startswith("PG")}
    os.execve(
        tool.path, [str(tool.path), *arguments], env | tool.env | {key: str(one) for key, one in settings.items()}
    )
