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
    health_path = "/health"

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
        return Launch(f"api-{number}", command, env, ready=ready, ready_timeout_s=timeout_s, port=port, cores=cores)

    def env(self, number: int) -> dict[str, str]:
        deployment = Deployment(
            replica=f"api-{number}",
            protected=self.arm.settings.protected,
            named=self.arm.settings.named_in(ServiceSettings) | self.arm.by_replica.get(number, {}),
            **vars(self.addresses),
        )
        return self.code.env | NO_CERTIFICATES | {ENVIRONMENT_VARIABLE: msgspec.json.encode(deployment).decode()}


@dataclass(frozen=True)
class OwnService:
    service: Service
    folder: Path
    addresses: Addresses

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
            self.folder / self.service.folder,
            ready=partial(loopback.require_ok, port, self.service.ready),
            ready_timeout_s=self.service.ready_timeout_s,
            port=port,
            cores=cores,
            end_signal=signal.SIGTERM,
        )

    def _step(self, name: str, command: Sequence[str] | None) -> Launch | None:
        folder = self.folder / self.service.folder
        return Launch(name, *self._filled(command), folder, ready_timeout_s=STEP_TIMEOUT_S) if command else None

    def _filled(self, command: Sequence[str], **values: str) -> tuple[list[str], dict[str, str]]:
        if self.addresses.database_url:
            values["database_url"] = self.addresses.database_url
        if self.addresses.redis_urls:
            values["redis_url"] = self.addresses.redis_urls[0]

        def fill(text: str) -> str:
            return re.sub(r"\{(\w+)\}", lambda found: values.get(found[1], found[0]), text)

        env = {name.upper(): value for name, value in values.items()}
        env |= {name: fill(as_text(value)) for name, value in self.service.env.items()}
        command = [fill(word).replace("{python}", sys.executable) for word in command]
        return command, {"HOST": "127.0.0.1"} | env
