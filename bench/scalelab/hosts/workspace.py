"""A private folder and a watchdog. Every process of a run is started through this, and none outlives it."""

import itertools
import os
import pwd
import resource
import secrets
import subprocess
import sys
import tempfile
import threading
from collections.abc import Collection
from pathlib import Path
from typing import Self

from scalelab.errors import CannotMeasure
from scalelab.hosts import reaper
from scalelab.hosts.process import Launch, Process

# A socket's path holds about 100 bytes, so neither the checkout nor TMPDIR will do.
PARENT = "/tmp"
# These would point the run at the user's own servers, or change what is measured.
UNWANTED = ("PG", "REDISCLI_", "GRANIAN_", "PROMETHEUS_MULTIPROC_DIR", "GF_")
WANTED_OPEN_FILES = 65_536


class Workspace:
    def __enter__(self) -> Self:
        for name in [name for name in os.environ if name.startswith(UNWANTED)]:
            del os.environ[name]
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        self.open_files = max(soft, WANTED_OPEN_FILES if hard < 0 else min(hard, WANTED_OPEN_FILES))
        resource.setrlimit(resource.RLIMIT_NOFILE, (self.open_files, hard))
        self.path = Path(tempfile.mkdtemp(prefix="scalelab-", dir=PARENT))
        self._watchdog = subprocess.Popen(
            [sys.executable, "-P", "-m", reaper.__name__, self.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            cwd="/",
            start_new_session=True,
        )
        self.password = secrets.token_hex(16)
        self._serial = itertools.count()
        self._starting, self._closed = threading.Lock(), False
        self.unprivileged: tuple[int, int] | None = None
        if os.geteuid() == 0:
            # Postgres refuses root. Other processes of `nobody` lack this unused group, so they cannot get in.
            self.unprivileged = (pwd.getpwnam("nobody").pw_uid, 60_600 + secrets.randbelow(500))
            self._let_unprivileged_through(self.path)
        return self

    def __exit__(self, *_: object) -> None:
        with self._starting:
            self._closed = True
        self._watchdog.communicate()

    def new_folder(self) -> Path:
        folder = self.path / str(next(self._serial))
        folder.mkdir(mode=0o700)
        self._let_unprivileged_through(folder)
        return folder

    def start(self, launch: Launch, logs: Path) -> Process:
        with self._starting:
            # A thread may still be at work when Ctrl-C has unwound the rest.
            if self._closed:
                raise CannotMeasure("the run has ended")
            process = Process(launch, logs / f"{launch.name}.log", f"{self.path}/{next(self._serial)}/", self.path)
            self._tell_watchdog(process.pid, launch.end_signal)
        return process

    def run(self, launch: Launch, logs: Path) -> None:
        """Run a command that must succeed."""
        process = self.start(launch, logs)
        try:
            process.wait_for_success(launch.ready_timeout_s)
        finally:
            self.end([process])

    def end(self, processes: Collection[Process], *, crash: bool = False, tidy: bool = False) -> int:
        """Return how many strays they had left behind. `tidy` ones leave none, which spares a slow search."""
        processes = [process for process in processes if not process.ended]
        if not processes:
            return 0
        groups = {one.pid: one.launch.kill_signal if crash else one.launch.end_signal for one in processes}
        strays = reaper.end(groups, tuple(process.owner for process in processes if not tidy))
        for process in processes:
            process.stopped = process.ended = True
            process.reap()
            self._tell_watchdog(process.pid, 0)
            process.trim_log()
        return strays

    def _tell_watchdog(self, leader: int, signal_number: int) -> None:
        assert self._watchdog.stdin
        self._watchdog.stdin.write(b"%d %d\n" % (leader, signal_number))

    def _let_unprivileged_through(self, folder: Path) -> None:
        if self.unprivileged:
            os.chown(folder, 0, self.unprivileged[1])
            folder.chmod(0o710)
