"""Call `scalelab` as a user does."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from signal import SIGTERM

from scalelab import loopback
from scalelab.hosts.ports import Ports
from scalelab.hosts.process import Launch, Process, wait_ready
from scalelab.hosts.workspace import Workspace

SCALELAB = str(Path(sys.executable).with_name("scalelab"))


@dataclass(frozen=True)
class Caller:
    workspace: Workspace
    logs: Path
    folder: Path

    def seconds(self, *words: str) -> float:
        began_at = time.monotonic()
        process = self.start(*words)
        process.wait_for_success(poll_s=0.002)
        spent_s = time.monotonic() - began_at
        self.workspace.end([process])
        return spent_s

    def start(self, *words: str) -> Process:
        return self.workspace.start(
            Launch(words[0].strip("-"), [SCALELAB, *words], folder=self.folder, ready_timeout_s=600), self.logs
        )

    @contextmanager
    def live_lab(self) -> Iterator[Process]:
        """From its first 200."""
        with Ports() as ports:
            port = ports.reserve()
        ready = partial(loopback.require_ok, port, "/api/products")
        launch = Launch("up", [SCALELAB, "up", f"--port={port}"], folder=self.folder, ready=ready, end_signal=SIGTERM)
        process = self.workspace.start(launch, self.logs)
        try:
            wait_ready([process])
            yield process
        finally:
            self.workspace.end([process])
