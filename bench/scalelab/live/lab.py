"""The live lab: one stack that stays up, and does what it is told on its private socket."""

import socket
from contextlib import suppress
from typing import Any

import msgspec

from scalelab.definition.faults import Fault
from scalelab.definition.settings import MAX_REPLICAS, resolve
from scalelab.errors import BadInput, CannotMeasure
from scalelab.hosts.process import wait_ready
from scalelab.live.protocol import Answer, Order, Status
from scalelab.monitoring.monitor import Monitor
from scalelab.stack.injection import inject
from scalelab.stack.stack import Stack

# Changing these would mean losing the data.
FIXED_SETTINGS = ("products", "redis_shards", "proxies", "section_ms")
MAX_LOG_BYTES = 20_000_000


class Lab:
    def __init__(self, stack: Stack, monitor: Monitor) -> None:
        self._stack, self._monitor = stack, monitor
        self._next_number = 1
        self.events: list[str] = []

    def answer(self, listener: socket.socket) -> None:
        """Serve one order, if one comes before the listener's timeout."""
        with suppress(OSError), listener.accept()[0] as connection, connection.makefile("rb") as file:
            connection.settimeout(5)
            if line := file.readline():
                connection.sendall(msgspec.json.encode(self._obey(line)) + b"\n")

    def look_after(self) -> None:
        """Notice what has died, and keep the logs bounded."""
        for process in (*self._stack.processes.values(), *self._monitor.processes):
            process.trim_log(MAX_LOG_BYTES)
            if process.exit_code is not None and not process.stopped:
                if process.name == "haproxy":
                    process.check()
                self._stack.workspace.end([process])
                self.events.append(f"{process.name} died. See: scalelab logs {process.name}")

    @property
    def troubles(self) -> list[str]:
        """The faults that are in place."""
        stack, found = self._stack, []
        for name in stack.targets:
            process, dependency = stack.processes[name], stack.dependencies.get(name)
            if not process.answering:
                found.append(f"{name} is {'down' if process.stopped else 'frozen'}")
            elif dependency and (switches := msgspec.to_builtins(dependency.switches)):
                found.append(f"{name}: {' '.join(f'{key}={on}' for key, on in switches.items() if key != 'kinds')}")
        return found

    def _obey(self, line: bytes) -> Answer:
        try:
            order = msgspec.json.decode(line, type=Order)
            if order.fault:
                self._break(order.fault)
            if order.changes:
                self._change(order.changes)
        except (BadInput, msgspec.DecodeError) as error:
            return Answer(self._status(), bad_input=str(error))
        except (CannotMeasure, OSError) as error:
            return Answer(self._status(), failure=str(error))
        self._monitor.set_replicas(self._stack.replicas)
        self._next_number += order.numbers
        return Answer(self._status())

    def _break(self, fault: Fault) -> None:
        stack = self._stack
        if fault.action == "add":
            if stack.replicas == MAX_REPLICAS:
                raise BadInput(f"The lab has its limit of {MAX_REPLICAS} replicas.")
            resolve(self._named | {"replicas": stack.replicas + 1})
        if fault.action == "add" or (fault.action in ("restart", "heal") and fault.target.startswith("api-")):
            self._require_postgres()
        wait_ready(inject(stack, fault))
        self.events.append(f"fault: {fault}")

    def _change(self, changes: dict[str, Any]) -> None:
        stack = self._stack
        for key in FIXED_SETTINGS:
            if key in changes:
                raise BadInput(f"`{key}` cannot change while the lab runs. Start it with: scalelab up --set {key}=...")
        # A preset is a fresh start: it drops the earlier changes.
        kept = {key: value for key, value in self._named.items() if key in FIXED_SETTINGS or "preset" not in changes}
        settings = resolve(kept | changes)
        self._require_postgres()
        if not all(stack.processes[name].answering for name in stack.shards):
            raise BadInput(
                "Redis is down or frozen, so its cache cannot be cleared. First run: scalelab fault heal redis"
            )
        stack.reconfigure(settings)
        # The old settings may have let the cache go stale.
        inject(stack, Fault(action="flush"))
        self.events.append(f"set: {' '.join(f'{key}={value}' for key, value in changes.items())}")

    def _require_postgres(self) -> None:
        if not self._stack.processes["postgres"].answering:
            raise BadInput("A replica cannot start without Postgres. First run: scalelab fault heal postgres")

    @property
    def _named(self) -> dict[str, Any]:
        settings, replicas = self._stack.arm.settings, self._stack.replicas
        return settings.named | ({} if replicas == settings.stack.replicas else {"replicas": replicas})

    def _status(self) -> Status:
        stack = self._stack
        assert stack.postgres
        return Status(
            port=stack.port,
            prometheus_port=self._monitor.port,
            named=self._named,
            logs=str(stack.options.logs.absolute()),
            database_url=stack.postgres.url(),
            redis_urls=[shard.url() for shard in stack.shards.values()],
            next_number=self._next_number,
        )
