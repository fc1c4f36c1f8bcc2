"""The live lab: one stack that stays up, and does what it is told on its private socket."""

import socket
from contextlib import suppress
from typing import Any

import msgspec

from scalelab.definition.faults import Fault
from scalelab.definition.settings import MAX_REPLICAS, resolve
from scalelab.errors import BadInput, CannotMeasure
from scalelab.hosts.process import wait_ready
from scalelab.live.protocol import Answer, Command, Status
from scalelab.monitoring.monitor import Monitor
from scalelab.plugin import lab
from scalelab.stack.injection import inject
from scalelab.stack.stack import Stack

MAX_LOG_BYTES = 20_000_000


class LiveLab:
    def __init__(self, stack: Stack, monitor: Monitor) -> None:
        self._stack, self._monitor = stack, monitor
        self._next_number = 1
        self._own = stack.arm.own is not None
        self._fixed_settings = ("proxies", *(() if self._own else lab().fixed_settings))
        self.events: list[str] = []

    def answer(self, listener: socket.socket) -> None:
        """Serve one command, if one comes before the listener's timeout."""
        with suppress(OSError), listener.accept()[0] as connection, connection.makefile("rb") as file:
            connection.settimeout(5)
            if line := file.readline():
                connection.sendall(msgspec.json.encode(self._handle(line)) + b"\n")

    def look_after(self) -> None:
        """Notice what has died, and keep the logs bounded."""
        for process in (*self._stack.processes.values(), *self._monitor.processes):
            process.trim_log(MAX_LOG_BYTES)
            if process.exit_code is not None and not process.stopped:
                if process.launch.role == "balancer":
                    process.check()
                self._stack.workspace.end([process])
                self.events.append(f"{process.name} died. See: scalelab logs {process.name}")

    @property
    def active_faults(self) -> list[str]:
        stack, found = self._stack, []
        for name in (target.name for target in stack.targets):
            process, dependency = stack.processes[name], stack.dependencies.get(name)
            if not process.answering:
                found.append(f"{name} is {'down' if process.stopped else 'frozen'}")
            elif dependency and (switches := msgspec.to_builtins(dependency.switches)):
                found.append(f"{name}: {' '.join(f'{key}={on}' for key, on in switches.items() if key != 'kinds')}")
        return found

    def _handle(self, line: bytes) -> Answer:
        try:
            command = msgspec.json.decode(line, type=Command)
            if command.fault:
                self._inject(command.fault)
            if command.changes:
                self._change(command.changes)
        except (BadInput, msgspec.DecodeError) as error:
            return Answer(self._status(), bad_input=str(error))
        except (CannotMeasure, OSError) as error:
            return Answer(self._status(), failure=str(error))
        self._monitor.set_replicas(self._stack.replicas)
        self._next_number += command.numbers
        return Answer(self._status())

    def _inject(self, fault: Fault) -> None:
        stack = self._stack
        if fault.action == "add":
            if stack.replicas == MAX_REPLICAS:
                raise BadInput(f"The lab has its limit of {MAX_REPLICAS} replicas.")
            resolve(self._named | {"replicas": stack.replicas + 1}, own=self._own)
        if fault.action == "add" or (fault.action in ("restart", "heal") and fault.target in stack.replica_ports):
            self._require_postgres()
        wait_ready(inject(stack, fault))
        self.events.append(f"fault: {fault}")

    def _change(self, changes: dict[str, Any]) -> None:
        stack = self._stack
        for key in self._fixed_settings:
            if key in changes:
                raise BadInput(f"`{key}` cannot change while the lab runs. Start it with: scalelab up --set {key}=...")
        # A preset is a fresh start: it drops the earlier changes.
        kept = {
            key: value for key, value in self._named.items() if key in self._fixed_settings or "preset" not in changes
        }
        settings = resolve(kept | changes, own=self._own)
        self._require_postgres()
        if not self._own and not all(stack.processes[name].answering for name in stack.shards):
            raise BadInput(
                "Redis is down or frozen, so its cache cannot be cleared. First run: scalelab fault heal redis"
            )
        stack.reconfigure(settings)
        if not self._own:
            # The old settings may have let the cache go stale.
            inject(stack, Fault(action="flush"))
        self.events.append(f"set: {' '.join(f'{key}={value}' for key, value in changes.items())}")

    def _require_postgres(self) -> None:
        if self._stack.postgres and not self._stack.processes["postgres"].answering:
            raise BadInput("A replica cannot start without Postgres. First run: scalelab fault heal postgres")

    @property
    def _named(self) -> dict[str, Any]:
        settings, replicas = self._stack.arm.settings, self._stack.replicas
        return settings.named | ({} if replicas == settings.stack.replicas else {"replicas": replicas})

    def _status(self) -> Status:
        stack = self._stack
        return Status(
            port=stack.port,
            prometheus_port=self._monitor.port,
            named=self._named,
            logs=str(stack.options.logs.absolute()),
            database_url=stack.postgres.url() if stack.postgres else "",
            redis_urls=[shard.url() for shard in stack.shards.values()],
            next_number=self._next_number,
            settings=stack.arm.settings.values | self._named,
            load=stack.arm.load if self._own else None,
        )
