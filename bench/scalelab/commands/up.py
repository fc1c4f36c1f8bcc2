"""`scalelab up`."""

import gc
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from rich.live import Live

from scalelab.definition.conversion import check_name
from scalelab.definition.experiment import Arm
from scalelab.definition.locating import locate
from scalelab.definition.reading import read_experiment
from scalelab.definition.settings import MAX_REPLICAS, parse_assignments, resolve
from scalelab.definition.workload import Load
from scalelab.errors import BadInput
from scalelab.hosts.ports import Ports
from scalelab.hosts.workspace import Workspace
from scalelab.live import protocol
from scalelab.live.lab import LiveLab
from scalelab.live.view import Panel, Snapshot, snapshot
from scalelab.monitoring.exporter import export
from scalelab.monitoring.monitor import Monitor
from scalelab.plugin import lab
from scalelab.report.console import console
from scalelab.results.runs import new_run_folder
from scalelab.run.building import build
from scalelab.stack import tools
from scalelab.stack.revision import Revision
from scalelab.stack.stack import Stack, StackOptions

USUAL_PORT = 8080
REQUEST_TIMEOUT_MS = 30_000
PLAIN_LINE_EVERY_S = 5


def up(name: str | None, arm_name: str | None, port: int | None, assignments: list[str]) -> None:
    arm, revision = _chosen(name, arm_name, parse_assignments(assignments))
    with suppress(protocol.NoLab):
        running = protocol.send(protocol.Command(), [Path.cwd()])
        raise BadInput(f"A lab is already running from this folder, on port {running.port}.")
    if port is None:
        with suppress(BadInput), Ports() as ports:
            port = ports.reserve(USUAL_PORT)
    tools.fetch("postgres", "redis-server", "haproxy", "prometheus")
    monitoring = None if arm.own else lab().monitoring()
    logs = new_run_folder(protocol.POINTER.parent.parent, "lab")
    with Workspace() as workspace, Monitor(workspace, logs) as monitor, ExitStack() as cleanup:
        build(workspace, arm, revision, logs)
        options = StackOptions(
            logs, revision, port=port, metrics_port=monitor.metrics_port, live=True, replica_slots=MAX_REPLICAS
        )
        stack = cleanup.enter_context(Stack(workspace, arm, options))
        cleanup.callback(export(stack, monitor.exporter_port))
        monitor.start(monitoring, stack.replicas)
        listener = cleanup.enter_context(socket.create_server(str(workspace.path / "lab.sock"), family=socket.AF_UNIX))
        listener.settimeout(0.25)
        protocol.POINTER.unlink(missing_ok=True)
        protocol.POINTER.symlink_to(listener.getsockname())
        cleanup.callback(protocol.POINTER.absolute().unlink, missing_ok=True)
        served = f"http://127.0.0.1:{stack.port}{'' if arm.own else lab().default_path}"
        addresses = {"Service": served, "Prometheus": "", "Grafana": "not installed"} | monitor.addresses
        for part, address in addresses.items():
            print(f"{part + ':':12}{address}")
        print("In another terminal, in this folder: scalelab load, fault, set, logs, psql or redis-cli.")
        print("The lab is up. Ctrl-C stops it.", flush=True)
        # Ctrl-C is how this command is meant to end.
        with suppress(KeyboardInterrupt):
            _serve(
                LiveLab(stack, monitor),
                listener,
                partial(monitoring.snapshot if monitoring else snapshot, monitor.port),
            )


def _chosen(name: str | None, arm_name: str | None, changes: dict[str, Any]) -> tuple[Arm, Revision]:
    """An experiment's faults are left out: in the live lab the user does them."""
    if name is None:
        if arm_name:
            raise BadInput("--arm goes with an experiment's name.")
        return Arm("live", resolve({"preset": "protected"} | changes), Load(deadline_ms=REQUEST_TIMEOUT_MS)), Revision()
    experiment = read_experiment(locate(name), changes)
    arms = {arm.name: arm for arm in experiment.arms}
    check_name(chosen := arm_name or experiment.arms[-1].name, arms, "arm", "--arm")
    arm = arms[chosen]
    if arm.url:
        raise BadInput(f"`{experiment.name}` has a `url`, so there is nothing to start. Use: scalelab run")
    load = msgspec.structs.replace(arm.load, deadline_ms=max(REQUEST_TIMEOUT_MS, arm.load.deadline_ms))
    # With proxies from the start, a user's stores take every fault.
    settings = resolve(arm.settings.named | {"proxies": True} | changes, own=True) if arm.own else arm.settings
    return replace(arm, load=load, faults=(), settings=settings), Revision(folder=experiment.folder)


def _serve(lab: LiveLab, listener: socket.socket, take_snapshot: Callable[[], Snapshot]) -> None:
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
                        live.update(panel.draw(take_snapshot(), lab.active_faults), refresh=True)
                    else:
                        out.print(time.strftime("%H:%M:%S"), take_snapshot().line(), soft_wrap=True)
