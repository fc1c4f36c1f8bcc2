"""One arm's processes, from a clean state."""

import shutil
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import msgspec

from scalelab import loopback
from scalelab.definition.experiment import Arm
from scalelab.definition.faults import STORES
from scalelab.definition.settings import Settings
from scalelab.definition.workload import MAX_CONNECTIONS
from scalelab.hosts import reaper
from scalelab.hosts.linux import Placement, pin
from scalelab.hosts.ports import Ports
from scalelab.hosts.process import Launch, Process, Role, wait_ready
from scalelab.hosts.workspace import Workspace
from scalelab.stack.code import Code
from scalelab.stack.dependency import Dependency
from scalelab.stack.haproxy import launch_haproxy
from scalelab.stack.postgres import Postgres
from scalelab.stack.redis_server import RedisServer
from scalelab.stack.replicas import Addresses, OwnService, Shop
from scalelab_lb.runtime import Runtime
from scalelab_lb.settings import Balancer, BalancerSettings, Server

# HAProxy gives up on a request this long after its client would have.
TIMEOUT_MARGIN_MS = 50
DRAIN_S = 3


@dataclass(frozen=True)
class StackOptions:
    logs: Path
    code: Code = Code()  # noqa: RUF009 (it is frozen)
    placement: Placement = Placement()  # noqa: RUF009
    seed: int = 0
    port: int | None = None
    metrics_port: int | None = None
    # The live lab runs every dependency, and keeps room for replicas and connections that may be added.
    dependencies: list[str] | None = None
    replica_slots: int = 0
    database_connections: int = 0
    # Microbenchmarks run the service in their own process.
    stores_only: bool = False
    live: bool = False


class Stack:
    runtime: Runtime
    _servers: list[Server]

    def __init__(self, workspace: Workspace, arm: Arm, options: StackOptions) -> None:
        self.workspace, self.arm, self.options = workspace, arm, options
        self.processes: dict[str, Process] = {}
        self.shards: dict[str, RedisServer] = {}
        self.dependencies: dict[str, Dependency] = {}
        # Those that a restart has replaced too, since their CPU time still counts.
        self.started: list[Process] = []
        self.postgres: Postgres | None = None
        self.replicas = arm.settings.stack.replicas

    def __enter__(self) -> Self:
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
        return {f"api-{server.number}": server.port for server in self._servers[: self.replicas]}

    @property
    def targets(self) -> list[str]:
        """The names that a fault can be aimed at."""
        return [*self.replica_ports, *(process.name for process in self.having("store", "external"))]

    def having(self, *roles: Role) -> list[Process]:
        return [process for process in self.processes.values() if process.launch.role in roles]

    def check(self) -> None:
        for process in self.processes.values():
            process.check()

    def start(self, launch: Launch) -> Process:
        self.processes[launch.name] = self.workspace.start(launch, self.options.logs)
        self.started.append(self.processes[launch.name])
        return self.processes[launch.name]

    def add_replica(self) -> None:
        server = self._servers[self.replicas]
        if f"api-{server.number}" not in self.processes:
            wait_ready([self._start_replica(server)])
        self.runtime.enable(f"api-{server.number}")
        self.replicas += 1

    def reconfigure(self, settings: Settings) -> None:
        """Start new replicas and a new HAProxy beside the old ones, then let the old ones drain."""
        earlier_processes = self.processes
        earlier = (self.arm, self.replicas, self._servers, self.runtime, earlier_processes)
        old = {process.name: process for process in self.having("replica", "balancer")}
        self.processes = {name: one for name, one in self.processes.items() if name not in old}
        self.arm, self.replicas = replace(self.arm, settings=settings), settings.stack.replicas
        try:
            self._start_balancer(self._start_replicas(), replaces=self.runtime.socket_path)
        except BaseException:
            self.workspace.end([one for one in self.processes.values() if one not in earlier_processes.values()])
            self.arm, self.replicas, self._servers, self.runtime, self.processes = earlier
            raise
        reaper.signal_group(old["haproxy"].pid, old["haproxy"].launch.stop_signal)
        give_up_at = time.monotonic() + DRAIN_S
        while old["haproxy"].exit_code is None and time.monotonic() < give_up_at:
            time.sleep(0.05)
        self.workspace.end(old.values())

    def _start(self) -> None:
        names, others = self.options.dependencies or self.arm.dependencies, self.options.placement.others
        settings = self.arm.settings
        for name in names:
            if name == "postgres":
                # The lab never cuts the power, and a shared disk would set the time that a crash takes to mend.
                self.postgres = Postgres(self.workspace, self._ports.reserve(), fsync=self.arm.service is not None)
                self._start_proxy(name, self.postgres.port)
            elif name.startswith("redis"):
                self.shards[name] = RedisServer(name, self._ports.reserve(), self.workspace.password)
                self.start(self.shards[name].launch(self.folder, others, evicts=self.arm.service is None))
                self._start_proxy(name, self.shards[name].port)
            else:
                self._start_dependency(name, name, "external", f"--work-ms={settings.stack.section_ms}")
        # The shop waits for its database by itself, so it can load its code while Postgres starts.
        replicas = [] if self.arm.service or self.options.stores_only else self._start_replicas()
        if self.postgres:
            pools = (self.replicas + self.arm.spare_replicas) * settings.stack.workers * settings.service.pool_size
            connections = self.options.database_connections or pools + (400 if self.arm.service else 50)
            wait_ready([self.start(self.postgres.launch(self.folder, self.options.logs, connections, others))])
        wait_ready(self.having("store", "proxy"))
        if prepare := self.service.prepare():
            self.workspace.run(prepare, self.options.logs)
        wait_ready(one for one in self.processes.values() if one not in replicas)
        if not self.options.stores_only:
            self._start_balancer(replicas or self._start_replicas())

    def _start_proxy(self, name: str, port: int) -> None:
        if self.arm.settings.stack.proxies:
            self._start_dependency(name, f"proxy-{name}", "proxy", f"--upstream-port={port}")

    def _start_dependency(self, target: str, name: str, role: Role, option: str) -> None:
        dependency = self.dependencies[target] = Dependency(name, self._ports.reserve(), self.folder)
        self.start(dependency.launch([option, f"--seed={self.options.seed}"], role, self.options.placement.others))

    @property
    def service(self) -> Shop | OwnService:
        ports = {name: dependency.port for name, dependency in self.dependencies.items()}
        addresses = Addresses(
            self.postgres.url(ports.get("postgres")) if self.postgres else "",
            [shard.url(ports.get(name)) for name, shard in self.shards.items()],
            {name: f"http://127.0.0.1:{port}" for name, port in ports.items() if not name.startswith(STORES)},
        )
        if self.arm.service:
            return OwnService(self.arm.service, self.options.code, addresses, self.arm.load.host)
        return Shop(self.arm, self.options.code, addresses, self.options.live)

    def _start_replicas(self) -> list[Process]:
        """Replicas that a fault will add start now, so that they can join on time."""
        started = self.replicas + self.arm.spare_replicas
        slots = range(1, max(started, self.options.replica_slots) + 1)
        self._servers = [Server(number, self._ports.reserve(), spare=number > self.replicas) for number in slots]
        return [self._start_replica(server) for server in self._servers[:started]]

    def _start_replica(self, server: Server) -> Process:
        launch = self.service.serve(server.number, server.port, self.folder, self.options.placement.service)
        # The shop loads its code on any core, and is pinned once ready. Another runtime may size itself by its cores.
        process = self.start(launch if self.arm.service else replace(launch, cores=frozenset()))
        process.launch = launch
        return process

    def _start_balancer(self, replicas: list[Process], replaces: str | None = None) -> None:
        settings = self.arm.settings
        if self.arm.service:
            # Only once it listens is it known whether that is on 127.0.0.1 or on ::1.
            wait_ready(replicas)
            host = loopback.address_of(self._servers[0].port)
            self._servers = [msgspec.structs.replace(server, host=host) for server in self._servers]
        balancer = Balancer(
            protected=settings.protected,
            named=settings.named_in(BalancerSettings),
            port=self.port,
            servers=self._servers,
            socket=str(self.folder / f"haproxy-{self._servers[0].port}.sock"),
            health_path=self.service.health_path,
            health_host=self.service.health_host,
            timeout_ms=round(self.arm.load.deadline_ms) + TIMEOUT_MARGIN_MS,
            max_connections=min(MAX_CONNECTIONS + 100, (self.workspace.open_files - 200) // 2),
            shop_paths_only=self.arm.service is None,
            edge_cache=self.arm.service is None and settings.service.cache == "edge",
            metrics_port=self.options.metrics_port,
        )
        # Only the lab's repository has a configuration of its own.
        code = Code() if self.arm.service else self.options.code
        launch = launch_haproxy(balancer, code, self.options.placement.others, replaces)
        wait_ready(replicas)
        haproxy = self.start(launch)
        wait_ready([haproxy])
        for process in replicas:
            pin(process.family(), process.launch.cores)
        for process in (haproxy, *replicas):
            process.check_owns_port()
        self.runtime = Runtime(balancer.socket)

    def _end(self) -> None:
        if strays := self.workspace.end(self.processes.values()):
            print(f"Ended {strays} process(es) that the service had left behind.", file=sys.stderr)
