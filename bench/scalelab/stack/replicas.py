"""How to prepare and serve the system under test: the lab's shop, or a user's own service."""

import re
import signal
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from scalelab import loopback
from scalelab.definition.experiment import Arm, Service, as_text
from scalelab.hosts import linux
from scalelab.hosts.process import Launch
from scalelab.stack.code import NO_CERTIFICATES, Code
from scalelab_service.settings import ENVIRONMENT_VARIABLE, Deployment, ServiceSettings

STEP_TIMEOUT_S = 600


@dataclass(frozen=True)
class Addresses:
    database_url: str
    redis_urls: list[str]
    dependency_urls: dict[str, str]


@dataclass(frozen=True)
class Shop:
    arm: Arm
    code: Code
    addresses: Addresses
    live: bool = False
    health_path = "/health"
    health_host = None

    def prepare(self) -> Launch:
        return Launch("prepare", self.code.module("scalelab_service.prepare"), self.env(0))

    def serve(self, number: int, port: int, folder: Path, cores: linux.Cores) -> Launch:
        workers, env = self.arm.settings.stack.workers, self.env(number)
        if workers > 1:
            (folder / f"metrics-{port}").mkdir(exist_ok=True)
            env["PROMETHEUS_MULTIPROC_DIR"] = str(folder / f"metrics-{port}")

        def ready() -> None:
            # Each worker that is up adds one to this gauge.
            if f"\nscalelab_workers {workers}.0".encode() not in loopback.request(port, "/metrics", timeout_s=1).body:
                raise ConnectionError("not every worker is up")

        command = self.code.module("scalelab_service.serve", str(port), str(workers))
        timeout_s = 30 + 2 * workers * self.arm.settings.stack.replicas
        return Launch(
            f"api-{number}",
            command,
            env,
            role="replica",
            ready=ready,
            ready_timeout_s=timeout_s,
            port=port,
            cores=cores,
        )

    def env(self, number: int) -> dict[str, str]:
        deployment = Deployment(
            replica=f"api-{number}",
            protected=self.arm.settings.protected,
            named=self.arm.settings.named_in(ServiceSettings) | self.arm.by_replica.get(number, {}),
            live=self.live,
            **vars(self.addresses),
        )
        return self.code.env | NO_CERTIFICATES | {ENVIRONMENT_VARIABLE: msgspec.json.encode(deployment).decode()}


@dataclass(frozen=True)
class OwnService:
    service: Service
    code: Code
    addresses: Addresses
    # The Host header that the load sends, if it names one.
    health_host: str | None = None

    @property
    def health_path(self) -> str:
        return loopback.on_the_wire(self.service.ready)

    def build(self) -> Launch | None:
        return self._step("build", self.service.build)

    def prepare(self) -> Launch | None:
        return self._step("seed", self.service.seed)

    def serve(self, number: int, port: int, folder: Path, cores: linux.Cores) -> Launch:
        command, env = self._filled(self.service.command, port=str(port), replica=f"api-{number}")
        return Launch(
            f"api-{number}",
            command,
            env,
            self._folder,
            role="replica",
            ready=partial(loopback.require_ok, port, self.service.ready, self.health_host),
            ready_timeout_s=self.service.ready_timeout_s,
            port=port,
            cores=cores,
            end_signal=signal.SIGTERM,
        )

    @property
    def _folder(self) -> Path:
        return (self.code.folder or Path()) / self.code.redirect(self.service.folder)

    def _step(self, name: str, command: Sequence[str] | None) -> Launch | None:
        return Launch(name, *self._filled(command), self._folder, ready_timeout_s=STEP_TIMEOUT_S) if command else None

    def _filled(self, command: Sequence[str], **values: str) -> tuple[list[str], dict[str, str]]:
        if self.addresses.database_url:
            values["database_url"] = self.addresses.database_url
        if self.addresses.redis_urls:
            values["redis_url"] = self.addresses.redis_urls[0]

        def fill(text: str) -> str:
            return re.sub(r"\{(\w+)\}", lambda found: values.get(found[1], found[0]), self.code.redirect(text))

        env = {name.upper(): value for name, value in values.items()}
        env |= {name: fill(as_text(value)) for name, value in self.service.env.items()}
        command = [fill(word).replace("{python}", sys.executable) for word in command]
        if "PYTHONPATH" in env and "PYTHONPATH" in self.code.env:
            # Its first entry is the gate's import hook.
            env["PYTHONPATH"] = f"{self.code.env['PYTHONPATH'].partition(':')[0]}:{env['PYTHONPATH']}"
        return command, self.code.env | {"HOST": "127.0.0.1"} | env
