"""One started process, with its group and its log."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from scalelab.errors import CannotMeasure
from scalelab.hosts import linux, reaper

MAX_LOG_BYTES = 200_000_000
KEPT_LOG_BYTES = 1_000_000
TAIL_LINES = 15


@dataclass(frozen=True)
class Launch:
    """How to start a process, as often as needed."""

    name: str
    command: Sequence[str | Path | int | float]
    env: Mapping[str, str] = field(default_factory=dict)
    folder: Path | None = None
    # Raises OSError until the process is ready.
    ready: Callable[[], object] = lambda: None
    ready_timeout_s: float = 30
    port: int | None = None
    cores: linux.Cores = frozenset()
    account: tuple[int, int] | None = None
    # To shut it down in order, to crash it, and to be rid of it when the run is over.
    stop_signal: int = signal.SIGTERM
    kill_signal: int = signal.SIGKILL
    end_signal: int = signal.SIGKILL


class Process:
    def __init__(self, launch: Launch, log: Path, owner: str, scratch: Path) -> None:
        self.launch, self.name, self.log, self.owner = launch, launch.name, log, owner
        # Set by a fault, so that its silence or its death is expected.
        self.stopped = self.frozen = self.ended = False
        user, group = launch.account or (None, None)
        command = [str(word) for word in launch.command]
        try:
            log.parent.mkdir(parents=True, exist_ok=True)
            with log.open("ab") as output, linux.on_cores(launch.cores):
                self._child = subprocess.Popen(
                    command,
                    env={**os.environ, **launch.env, reaper.OWNER_VARIABLE: owner},
                    cwd=launch.folder or scratch,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                    user=user,
                    group=group,
                    extra_groups=[] if launch.account else None,
                )
        except OSError as error:
            raise CannotMeasure(f"{self.name} could not start: {error.filename}: {error.strerror}") from None
        self.pid = self._child.pid
        self._started_at = time.monotonic()

    @property
    def exit_code(self) -> int | None:
        return self._child.poll()

    @property
    def answering(self) -> bool:
        return not (self.stopped or self.frozen)

    def reap(self) -> None:
        self._child.poll()

    def family(self) -> list[psutil.Process]:
        return reaper.family_of([self.pid])

    def check(self) -> None:
        """Raise if it has died unasked or is filling the disk."""
        self._check_log()
        if (code := self.exit_code) is not None and not self.stopped:
            raise self.failure(f"was killed by signal {-code}" if code < 0 else f"exited with code {code}")

    def is_ready(self) -> bool:
        self.check()
        try:
            self.launch.ready()
        except OSError as error:
            if time.monotonic() - self._started_at > self.launch.ready_timeout_s:
                raise self.failure(f"was not ready after {self.launch.ready_timeout_s:g} s ({error})") from None
            return False
        return True

    def check_owns_port(self) -> None:
        """A stranger on the port would answer, and be measured."""
        try:
            sockets = (one for process in self.family() for one in process.net_connections("tcp"))
            owned = any(one.status == psutil.CONN_LISTEN and one.laddr.port == self.launch.port for one in sockets)
        except psutil.NoSuchProcess:
            return
        if not owned:
            raise self.failure(f"does not itself listen on port {self.launch.port}. It must stay in the foreground")

    def wait_for_success(self, timeout_s: float, poll_s: float = 0.01) -> None:
        give_up_at = time.monotonic() + timeout_s
        while self.exit_code is None:
            self._check_log()
            if time.monotonic() > give_up_at:
                raise self.failure(f"did not finish in {timeout_s:g} s")
            time.sleep(poll_s)
        if self.exit_code:
            self.check()

    def failure(self, what: str) -> CannotMeasure:
        lines = self._end_of_log(4000).decode(errors="replace").splitlines()[-TAIL_LINES:]
        tail = "".join(f"\n    {line[:300]}" for line in lines) or " it is empty."
        return CannotMeasure(f"{self.name} {what}. The end of its log, {self.log}:{tail}")

    def trim_log(self, over_bytes: int = KEPT_LOG_BYTES) -> None:
        if self._log_bytes() > over_bytes:
            self.log.write_bytes(self._end_of_log(KEPT_LOG_BYTES))

    def _check_log(self) -> None:
        if self._log_bytes() > MAX_LOG_BYTES:
            raise self.failure(f"floods its log, with over {MAX_LOG_BYTES // 10**6} MB. Make it quieter")

    def _log_bytes(self) -> int:
        return self.log.stat().st_size if self.log.exists() else 0

    def _end_of_log(self, size: int) -> bytes:
        if not self.log.exists():
            return b""
        with self.log.open("rb") as file:
            file.seek(max(0, self._log_bytes() - size))
            return file.read(size)


def wait_ready(processes: Iterable[Process]) -> None:
    waiting = list(processes)
    while waiting := [process for process in waiting if not process.is_ready()]:
        time.sleep(0.02)
