"""`scalelab load` on the live lab."""

import time
from pathlib import Path
from typing import Any

import msgspec

from scalelab.analysis.digest import failures_in
from scalelab.analysis.evidence import Evidence
from scalelab.analysis.figures import measure
from scalelab.collectors.machine import MachineWatch
from scalelab.definition.conversion import convert
from scalelab.definition.load_checks import check_load
from scalelab.definition.locating import locate
from scalelab.definition.metrics import STANDARD, Figure
from scalelab.definition.reading import read_experiment
from scalelab.definition.workload import MAX_CONNECTIONS, Load
from scalelab.errors import CannotMeasure, Exit
from scalelab.hosts.workspace import Workspace
from scalelab.live.protocol import Command, send
from scalelab.load import limits
from scalelab.load.environment import secrets_of
from scalelab.load.generator import Needs
from scalelab.load.plan import Unused, make_plan
from scalelab.load.preflight import Preflight
from scalelab.load.recording import Recording
from scalelab.load.wrk import Destination
from scalelab.plugin import lab
from scalelab.report.console import console
from scalelab.report.progress import Progress
from scalelab.report.terminal import figures_table
from scalelab.report.wording import failure_in_words

SHOWN = (*STANDARD, "skipped_share", "degraded_p95_ms", "rejected_p50_ms", "failed_p50_ms")


def drive(pace: dict[str, Any], call: dict[str, Any], like: str | None) -> Exit:
    model = read_experiment(locate(like)).arms[0].load if like else None
    if model is None and call["path"] is None:
        model = send(Command()).load
    if model:
        kept = {key: getattr(model, key) for key in ("flows", "keys", "sessions", "data")}
        call = msgspec.to_builtins({"requests": model.single_requests, "headers": model.headers, **kept})
    else:
        call["path"] = call["path"] or lab().default_path
    load = convert({**pace, **call}, Load, "load")
    check_load(load, "load")
    # The lab hands out the values of {n}, so that no two loads share one. Sessions always count from 1.
    seed, sessions = time.time_ns(), load.sessions.count if load.sessions else 0
    arrivals = len(make_plan(load, seed).number)
    status = send(Command(numbers=sessions + arrivals))

    progress, unused, needs = Progress(load.measured_s), Unused(status.next_number - arrivals), Needs()
    with Workspace() as workspace:
        secrets = secrets_of(load, workspace.environment)
        to = Destination(status.port, Path(status.logs), workspace.path / "sessions", workspace.path, secrets=secrets)
        Preflight(workspace, load, to, needs, unused, load.deadline_ms / 1000 + 1).open_sessions()
        with (
            Recording(workspace, make_plan(load, seed, unused, MAX_CONNECTIONS), to, needs) as recording,
            progress.step(f"Sending load to port {status.port}", load.measured_s),
            MachineWatch(frozenset()) as machine,
        ):
            while not recording.is_over():
                progress.tick(recording.so_far)
                time.sleep(0.05)
            recorded = recording.finish()
    evidence = Evidence(load, recorded.history)
    console().print(figures_table({"load": measure(evidence, map(Figure, SHOWN), {}).values}))
    for one in failures_in(evidence):
        print(failure_in_words(one, one.count))
    if limit := limits.of_pause(machine.longest_pause_s) or recorded.limit:
        raise CannotMeasure(f"Do not trust these figures: {limit.reason}.")
    if not recorded.history.ended("answered").any():
        raise CannotMeasure("No request was answered.")
    return Exit.PASSED
