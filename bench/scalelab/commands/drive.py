"""`scalelab load`."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from scalelab.analysis.evidence import Evidence
from scalelab.analysis.figures import measure
from scalelab.definition.checks import check_load
from scalelab.definition.conversion import convert
from scalelab.definition.locating import locate
from scalelab.definition.metrics import STANDARD, Figure
from scalelab.definition.reading import read_experiment
from scalelab.definition.workload import Load
from scalelab.errors import BadInput, CannotMeasure, Exit
from scalelab.hosts.workspace import Workspace
from scalelab.live.protocol import Order, send
from scalelab.load.plan import make_plan
from scalelab.load.preflight import open_sessions
from scalelab.load.recording import Recording
from scalelab.report.console import console
from scalelab.report.progress import Progress
from scalelab.report.terminal import figures_table

SHOWN = (*STANDARD, "degraded_p95_ms", "rejected_p50_ms", "failed_p50_ms")


def drive(pace: dict[str, Any], call: dict[str, Any], headers: list[str], like: str | None) -> Exit:
    if like:
        model = read_experiment(locate(like)).arms[0].load
        call = msgspec.to_builtins({"requests": model.mix, "keys": model.keys, "sessions": model.sessions})
    elif not all(":" in header for header in headers):
        raise BadInput("--header: give a name and a value, as in 'Idempotency-Key: key-{n}'.")
    else:
        call["headers"] = {name.strip(): value.strip() for name, value in (one.split(":", 1) for one in headers)}
    load = convert({**pace, **call, "warmup_s": 0}, Load, "load")
    check_load(load, "load")
    port = send(Order()).port
    plan = make_plan(load, seed=time.time_ns(), cookies=open_sessions([port], load), first_number=0)
    lab = send(Order(numbers=len(plan.number) + 1))
    numbered = np.array([request.uses("{n}") for request in load.mix])[plan.kind]
    plan = replace(plan, number=(plan.number + lab.next_number - len(plan.number)) * numbered)

    progress = Progress(load.measured_s)
    with (
        Workspace() as workspace,
        Recording(workspace, plan, lab.port, Path(lab.logs), keep_bodies=False, cores=frozenset()) as recording,
        progress.step(f"Sending load to port {lab.port}", load.measured_s),
    ):
        while not recording.is_over():
            progress.tick()
            time.sleep(0.05)
        recorded = recording.finish()
    console().print(figures_table({"load": measure(Evidence(load, recorded.history), map(Figure, SHOWN), {})}))
    if recorded.fell_behind:
        raise CannotMeasure(f"Do not trust these figures: {recorded.fell_behind}.")
    return Exit.PASSED
