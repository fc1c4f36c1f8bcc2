"""One arm's processes, from a clean state."""

import shutil
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import msgspec

from scalelab import loopback
from scalelab.definition.experiment import Arm
from scalelab.definition.faults import Role, Target, replica
from scalelab.definition.settings import Settings
from scalelab.definition.workload import MAX_CONNECTIONS
from scalelab.hosts.host import Address
from scalelab.hosts.linux import Placement, pin
from scalelab.hosts.ports import Ports
from scalelab.hosts.process import Launch, Process, wait_ready
from scalelab.hosts.workspace import Workspace
from scalelab.plugin import lab
from scalelab.stack import seeding
from scalelab.stack.dependency import Dependency
from scalelab.stack.graph import Step, start_all
from scalelab.stack.haproxy import launch_haproxy
from scalelab.stack.own_service import OwnService
from scalelab.stack.postgres import Postgres
from scalelab.stack.redis_server import RedisServer
from scalelab.stack.revision import Revision
from scalelab.stack.running_service import reach
from scalelab.stack.system import System
from scalelab_lb.runtime import Runtime
from scalelab_lb.settings import Balancer, BalancerSettings, Server

# HAProxy gives up on a request this long after its client would have.
TIMEOUT_MARGIN_MS = 50
CONNECT_TIMEOUT_MS = 1000
DRAIN_S = 3


@dataclass(frozen=True)
class StackOptions:
    logs: Path
    revision: Revision = Revision()  # noqa: RUF009 (it is frozen)
    placement: Placement = Placement()  # noqa: RUF009
    seed: int = 0
    port: int | None = None
    metrics_port: int | None = None
    # The live lab runs every dependency, and keeps room for replicas that may be added.
    live: bool = False
    replica_slots: int = 0
    # With no replicas and no balancer.
    stores_only: bool = False
    # This stack makes the state that the others start from.
    seeding: bool = False
    # A user's service starts on as many other cores, and moves to its own once it is ready. It must not be restarted.
    starts_aside: bool = False


class Stack:
    runtime: Runtime
    _servers: list[Server]

    def __init__(self, workspace: Workspace, arm: Arm, options: StackOptions) -> None:
        self.workspace, self.arm, self.options = workspace, arm, options
        self.processes: dict[str, Process] = {}
        # Those that a restart has replaced too, since their CPU time still counts.
        self.started: list[Process] = []
        self.postgres: Postgres | None = None
        self.shards: dict[str, RedisServer] = {}
        # By target: what has its fault switches, and the port of the server itself.
        self.dependencies: dict[str, Dependency] = {}
        self.ports: dict[str, int] = {}
        self.replicas = arm.settings.stack.replicas
        self._others = arm.own.targets if arm.own else lab().targets(arm, everything=options.live)
        self.system: System = OwnService(self) if arm.own else lab().system(self)

    def __enter__(self) -> Self:
        self.snapshot = None if self.options.seeding else seeding.snapshot_for(self)
        with ExitStack() as cleanup:
            self._ports = cleanup.enter_context(Ports())
            self.port = self._ports.reserve(self.options.port)
            self.folder = self.workspace.new_folder()
            cleanup.callback(shutil.rmtree, self.folder, ignore_errors=True)
            cleanup.callback(self._end)
            self._start()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def on_exit(self, callback: Callable[[], object]) -> None:
        self._cleanup.callback(callback)

    @property
    def replica_ports(self) -> dict[str, int]:
        return {replica(server.number).name: server.port for server in self._servers[: self.replicas]}

    @property
    def targets(self) -> list[Target]:
        return [*map(replica, range(1, self.replicas + 1)), *self._others]

    def having(self, *roles: Role) -> list[Process]:
        return [process for process in self.processes.values() if process.launch.role in roles]

    def address_of(self, name: str) -> Address:
        """Where others reach it: through its proxy, if it has one."""
        return Address.local(self.dependencies[name].port if name in self.dependencies else self.ports[name])

    def check(self) -> None:
        for process in self.processes.values():
            process.check()

    def start(self, launch: Launch) -> Process:
        self.processes[launch.name] = self.workspace.start(launch, self.options.logs)
        self.started.append(self.processes[launch.name])
        return self.processes[launch.name]

    def switched(self, target: str, module: Sequence[str], role: Role) -> Step:
        """A server with fault switches: the target's proxy, or the target itself."""
        name, port = (f"proxy-{target}", self._ports.reserve()) if role == "proxy" else (target, self.ports[target])
        # A socket's path is short, and a name may be long.
        dependency = self.dependencies[target] = Dependency(name, port, self.folder / f"{port}.sock")
        return Step(name, partial(dependency.launch, module, role, self.options.seed, self.options.placement.others))

    def proxy(self, target: str) -> Step:
        return self.switched(target, ["scalelab.proxy", str(self.ports[target])], "proxy")

    def add_replica(self) -> None:
        server = self._servers[self.replicas]
        name = replica(server.number).name
        if name not in self.processes:
            wait_ready([self.start(self.system.serve(server.number, server.port))])
        self.runtime.enable(name)
        self.replicas += 1

    def reconfigure(self, settings: Settings) -> None:
        """Start new replicas and a new HAProxy beside the old ones, then let the old ones drain."""
        earlier_processes, old_haproxy = self.processes, self.processes["haproxy"]
        earlier = (self.arm, self.replicas, self._servers, self.runtime, earlier_processes)
        old = self.having("replica", "balancer")
        self.processes = {name: process for name, process in self.processes.items() if process not in old}
        self.arm, self.replicas = replace(self.arm, settings=settings), settings.stack.replicas
        try:
            start_all(self._service_steps(self.runtime.socket_path), self.workspace, self.options.logs, self.start)
            self._check_service()
        except BaseException:
            self.workspace.end([one for one in self.processes.values() if one not in earlier_processes.values()])
            self.arm, self.replicas, self._servers, self.runtime, self.processes = earlier
            raise
        old_haproxy.signal(old_haproxy.launch.stop_signal)
        give_up_at = time.monotonic() + DRAIN_S
        while old_haproxy.exit_code is None and time.monotonic() < give_up_at:
            time.sleep(0.05)
        self.workspace.end(old)

    def _start(self) -> None:
        self.ports = {target.name: self._ports.reserve() for target in self._others}
        if self.snapshot:
            seeding.restore_files(self.snapshot, self.folder)
        stores = self._store_steps()
        service = [] if self.options.stores_only else self._service_steps()
        # Making Postgres's folder holds this thread up, so whatever need not wait for it starts first.
        start_all([*self.system.steps(), *service, *stores], self.workspace, self.options.logs, self.start)
        if not self.options.stores_only:
            self._check_service()

    def _store_steps(self) -> list[Step]:
        system, logs, cores = self.system, self.options.logs, self.options.placement.others
        steps = []
        for name, group in ((target.name, target.group) for target in reversed(self._others)):
            if group == "postgres":
                self.postgres = Postgres(self.workspace, self.ports[name], fsync=system.durable)
                launch = partial(self.postgres.launch, self.folder, logs, system.database_connections, cores)
            elif group == "redis":
                shard = RedisServer(name, self.ports[name], self.workspace.password)
                self.shards = {name: shard, **self.shards}
                lifetimes = self.snapshot.lifetimes if self.snapshot else {}
                launch = partial(shard.launch, self.folder, cores, evicts=not system.durable, lifetimes=lifetimes)
            else:
                continue
            steps += [self.proxy(name)] if self.arm.settings.stack.proxies else []
            steps.append(Step(name, launch))
        return [*steps, Step("stores", after=[step.name for step in steps])]

    def _service_steps(self, replaces: str | None = None) -> list[Step]:
        """Replicas that a fault will add start now, so that they can join on time."""
        if self.arm.url and self.arm.own:
            ca_file = self.arm.own.service.ca_file
            folder = self.options.revision.folder or Path()
            self._servers = [reach(self.arm.url, folder / ca_file if ca_file else None)]
            return [Step("service", partial(self._balancer, replaces), ["before-service"])]
        started = self.replicas + self.arm.spare_replicas
        slots = range(1, max(started, self.options.replica_slots) + 1)
        self._servers = [Server(number, self._ports.reserve(), spare=number > self.replicas) for number in slots]
        steps = [
            Step(replica(one.number).name, partial(self.system.serve, one.number, one.port), ["before-service"])
            for one in self._servers[:started]
        ]
        return [*steps, Step("service", partial(self._balancer, replaces), [step.name for step in steps])]

    def _balancer(self, replaces: str | None) -> Launch:
        settings = self.arm.settings
        if not self.arm.url:
            host = loopback.address_of(self._servers[0].port)
            self._servers = [msgspec.structs.replace(server, host=host) for server in self._servers]
        balancer = Balancer(
            protected=settings.protected,
            named=settings.named_in(BalancerSettings),
            port=self.port,
            servers=self._servers,
            socket=str(self.folder / f"haproxy-{self._servers[0].port}.sock"),
            timeout_ms=round(self.arm.load.deadline_ms) + TIMEOUT_MARGIN_MS,
            connect_timeout_ms=CONNECT_TIMEOUT_MS + (round(self.arm.load.deadline_ms) if self.arm.url else 0),
            max_connections=min(MAX_CONNECTIONS + 100, (self.workspace.open_files - 200) // 2),
            metrics_port=self.options.metrics_port,
            **self.system.balancer_options,
        )
        # Only the lab's repository has a configuration of its own.
        revision = Revision() if self.arm.own else self.options.revision
        self.runtime = Runtime(balancer.socket)
        return launch_haproxy(balancer, revision, self.options.placement.others, replaces)

    def _check_service(self) -> None:
        for process in self.having("replica", "worker"):
            pin(process.family(), self.options.placement.service if self.options.starts_aside else process.launch.cores)
        for process in self.having("balancer", "replica"):
            process.check_owns_port()

    def _end(self) -> None:
        if strays := self.workspace.end(self.processes.values()):
            print(f"Ended {strays} process(es) that the service had left behind.", file=sys.stderr)
