"""A process with fault switches: a catalog service, the partner, or a proxy before Postgres or Redis."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from scalelab import lines
from scalelab.hosts import linux
from scalelab.hosts.process import Launch, Role
from scalelab.stack.code import NO_CERTIFICATES, Code
from scalelab_service.dependencies.switches import Switches


@dataclass
class Dependency:
    name: str
    port: int
    folder: Path
    switches: Switches = field(default_factory=Switches)

    @property
    def ledger(self) -> Path:
        return self.folder / "ledger.sqlite"

    @property
    def _control(self) -> Path:
        return self.folder / f"{self.name}.sock"

    def launch(self, options: list[str], role: Role, cores: linux.Cores) -> Launch:
        """These are part of the test bench, so they run the harness's own code whichever revision is under test."""
        where = [f"--port={self.port}", f"--control={self._control}", f"--ledger={self.ledger}"]
        command = Code().module("scalelab_service.dependencies", self.name, *where, *options)
        return Launch(self.name, command, NO_CERTIFICATES, role=role, ready=self.counts, cores=cores)

    def counts(self) -> dict[str, int]:
        return msgspec.json.decode(lines.exchange(self._control, b"", 1), type=dict[str, int])

    def switch(self, switches: Switches) -> None:
        lines.exchange(self._control, msgspec.json.encode(switches), 1)
        self.switches = switches
