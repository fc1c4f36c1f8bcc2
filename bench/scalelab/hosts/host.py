"""What the rest of the harness asks of a machine. A `Workspace` is this one."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple, Protocol

from scalelab.hosts.process import Launch, Process


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def local(cls, port: int) -> Address:
        return cls("127.0.0.1", port)

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class Host(Protocol):
    """Signals, usage and the log are reached through the process that `start` returns."""

    def start(self, launch: Launch, logs: Path) -> Process: ...

    def run(self, launch: Launch, logs: Path) -> None: ...

    def end(self, processes: Collection[Process], *, crash: bool = False) -> int: ...
