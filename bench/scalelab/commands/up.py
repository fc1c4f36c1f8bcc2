"""`scalelab up`."""

import gc
import socket
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from rich.live import Live

from scalelab.definition.experiment import Arm
from scalelab.definition.settings import MAX_DATABASE_CONNECTIONS, MAX_REPLICAS, parse_assignments, resolve
from scalelab.definition.workload import Load
from scalelab.errors import BadInput
from scalelab.hosts.ports import Ports
from scalelab.hosts.workspace import Workspace
from scalelab.live import protocol
from scalelab.live.lab import Lab
from scalelab.live.view import Panel, glance
from scalelab.monitoring.monitor import Monitor
from scalelab.report.console import console
from scalelab.results.runs import new_run_folder
from scalelab.stack import tools
from scalelab.stack.stack import Stack, StackOptions
from scalelab_service.settings import SECTIONS

USUAL_PORT = 8080
REQUEST_TIMEOUT_MS = 30_000
PLAIN_LINE_EVERY_S = 5


def up(port: int | None, assignments: list[str]) -> None:
    arm = Arm(
        "live", resolve({"preset": "protected"} | parse_assignments(assignments)), Load(deadline_ms=REQUEST_TIMEOUT_MS)
    )
    with suppress(protocol.NoLab):
        running = protocol.send(protocol.Order(), [Path.cwd()])
        raise BadInput(f"A lab is already running from this folder, on port {running.port}.")
    if port is None:
        with suppress(BadInput), Ports() as ports:
            port = ports.reserve(USUAL_PORT)
    tools.fetch("postgres", "redis-server", "haproxy", "prometheus")
    logs = new_run_folder(protocol.POINTER.parent.parent, "lab")
    with Workspace() as workspace, Monitor(workspace, logs) as monitor, ExitStack() as cleanup:
        options = StackOptions(
            logs,
            port=port,
            metrics_port=monitor.metrics_port,
            dependencies=[*arm.dependencies, *SECTIONS, "partner"],
            live=True,
            replica_slots=MAX_REPLICAS,
            # While settings change, the old replicas and the new ones are both connected.
            database_connections=2 * MAX_DATABASE_CONNECTIONS + 50,
        )
        stack = cleanup.enter_context(Stack(workspace, arm, options))
        monitor.start(stack.replicas)
        listener = cleanup.enter_context(socket.create_server(str(workspace.path / "lab.sock"), family=socket.AF_UNIX))
        listener.settimeout(0.25)
        protocol.POINTER.unlink(missing_ok=True)
        protocol.POINTER.symlink_to(listener.getsockname())
        cleanup.callback(protocol.POINTER.absolute().unlink, missing_ok=True)
        addresses = {
            "Shop": f"http://127.0.0.1:{stack.port}/api/products",
            "Grafana": "not installed",
        } | monitor.addresses
        for name in ("Shop", "Prometheus", "Grafana"):
            print(f"{name + ':':12}{addresses[name]}")
        print("In another terminal, in this folder: scalelab load, fault, set, logs, psql or redis-cli.")
        print("The lab is up. Ctrl-C stops it.", flush=True)
        # Ctrl-C is how this command is meant to end.
        with suppress(KeyboardInterrupt):
            _serve(Lab(stack, monitor), listener, monitor.port)


def _serve(lab: Lab, listener: socket.socket, prometheus_port: int) -> None:
    out, panel, shown_at = console(), Panel(), 0.0
    gc.freeze()
    with ExitStack() as screen:
        live = screen.enter_context(Live(console=out, auto_refresh=False)) if out.is_terminal else None
        while True:
            lab.answer(listener)
            lab.look_after()
            while lab.events:
                out.print(time.strftime("%H:%M:%S"), lab.events.pop(0), soft_wrap=True)
            if time.monotonic() - shown_at >= (1 if live else PLAIN_LINE_EVERY_S):
                shown_at = time.monotonic()
                # A closed client is a cycle of few objects with large buffers, so the collector would come late.
                gc.collect()
                # Prometheus may still be starting.
                with suppress(OSError):
                    if live:
                        live.update(panel.draw(glance(prometheus_port), lab.troubles), refresh=True)
                    else:
                        out.print(time.strftime("%H:%M:%S"), glance(prometheus_port).line(), soft_wrap=True)
