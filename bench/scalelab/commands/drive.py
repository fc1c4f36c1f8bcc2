"""`scalelab load`."""

import time
from pathlib import Path
from typing import Any

import msgspec

from scalelab.analysis.digest import failures_in
from scalelab.analysis.evidence import Evidence
from scalelab.analysis.figures import measure
from scalelab.collectors.machine import MachineWatch
from scalelab.definition.checks import check_load
from scalelab.definition.conversion import convert
from scalelab.definition.locating import locate
from scalelab.definition.metrics import STANDARD, Figure
from scalelab.definition.reading import read_experiment
from scalelab.definition.workload import MAX_CONNECTIONS, Load
from scalelab.errors import BadInput, CannotMeasure, Exit
from scalelab.hosts.workspace import Workspace
from scalelab.live.protocol import Command, send
from scalelab.load import limits
from scalelab.load.plan import make_plan
from scalelab.load.preflight import Preflight
from scalelab.load.recording import Needs, Recording
from scalelab.plugin import lab
from scalelab.report.console import console
from scalelab.report.progress import Progress
from scalelab.report.terminal import figures_table
from scalelab.report.wording import failure_in_words

SHOWN = (*STANDARD, "degraded_p95_ms", "rejected_p50_ms", "failed_p50_ms")


def drive(pace: dict[str, Any], call: dict[str, Any], headers: list[str], like: str | None) -> Exit:
    if not all(":" in header for header in headers):
        raise BadInput("--header: give a name and a value, as in 'Idempotency-Key: key-{n}'.")
    model = read_experiment(locate(like)).arms[0].load if like else None
    if model is None and call["path"] is None:
        model = send(Command()).load
    if model:
        call = msgspec.to_builtins({"requests": model.mix, "keys": model.keys, "sessions": model.sessions})
    else:
        call["path"] = call["path"] or lab().default_path
        call["headers"] = {name.strip(): value.strip() for name, value in (one.split(":", 1) for one in headers)}
    load = convert({**pace, **call, "warmup_s": 0}, Load, "load")
    check_load(load, "load")
    # The lab hands out the values of {n}, so that no two loads share one. Sessions always count from 1.
    seed, sessions = time.time_ns(), load.sessions.count if load.sessions else 0
    slots = len(make_plan(load, seed, [{}]).number)
    status = send(Command(numbers=sessions + slots))
    preflight = Preflight([status.port], load, load.deadline_ms / 1000 + 1)
    preflight.open_sessions()
    plan = make_plan(load, seed, preflight.jars, status.next_number - slots, MAX_CONNECTIONS)

    progress = Progress(load.measured_s)
    with (
        Workspace() as workspace,
        Recording(workspace, plan, status.port, Path(status.logs), Needs()) as recording,
        progress.step(f"Sending load to port {status.port}", load.measured_s),
        MachineWatch(frozenset()) as machine,
    ):
        while not recording.is_over():
            progress.tick()
            time.sleep(0.05)
        recorded = recording.finish()
    evidence = Evidence(load, recorded.history)
    console().print(figures_table({"load": measure(evidence, map(Figure, SHOWN), {}).values}))
    for one in failures_in(evidence):
        print(failure_in_words(one.request, one.outcome, one.status, one.count))
    if limit := limits.of_pause(machine.longest_pause_s) or recorded.limit:
        raise CannotMeasure(f"Do not trust these figures: {limit.reason}.")
    if not recorded.history.ended("answered").any():
        raise CannotMeasure("No request was answered.")
    return Exit.PASSED
