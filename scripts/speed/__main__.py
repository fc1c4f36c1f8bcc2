"""Measure scalelab's own speed: `python -m scripts.speed [PART]...`, from the repository's root."""

import os
import sys
from pathlib import Path

import msgspec
from scripts.speed import (
    commands,
    endpoints,
    features,
    generators,
    histories,
    hosts,
    lab_gate,
    profiles,
    recorder,
    service,
    soak,
)
from scripts.speed.table import Part

from scalelab.errors import ScalelabError
from scalelab.hosts.workspace import Workspace
from scalelab.results.files import write_atomically
from scalelab.results.runs import new_run_folder
from scalelab.stack import tools
from scalelab.stack.testbed import testbed_name

PARTS: dict[str, Part] = {
    "service": service.measure,
    "profile": profiles.measure,
    "floor": profiles.measure_floor,
    "recorder": recorder.measure,
    "flows": generators.measure_flows,
    "open-loop": generators.measure_open_loop,
    "commands": commands.measure,
    "endpoints": endpoints.measure,
    "history": commands.measure_growth,
    "features": features.measure,
    "long-trial": features.measure_long_trial,
    "gate": lab_gate.measure,
    "bisect": histories.measure_bisect,
    "drift": histories.measure_drift,
    "hosts": hosts.measure_accuracy,
    "coordinator": hosts.measure_coordinator,
    "soak": soak.measure,
}
# These take long, or need root, k6 or Locust.
ASKED_FOR = ("flows", "open-loop", "long-trial", "gate", "bisect", "drift", "hosts", "coordinator")


def main(names: list[str]) -> None:
    if unknown := set(names) - set(PARTS):
        sys.exit(f"Unknown: {', '.join(unknown)}. The parts are {', '.join(PARTS)}.")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    tools.fetch(*tools.MEASURING, "prometheus")
    results = Path("results").absolute()
    logs = new_run_folder(results, "speed")
    for name in names or [name for name in PARTS if name not in ASKED_FOR]:
        with Workspace() as workspace:
            table = PARTS[name](workspace, logs / name)
        write_atomically(results / testbed_name() / "speed" / f"{name}.json", msgspec.json.encode(table) + b"\n")
        print(f"\n{name}\n{table.markdown}", flush=True)


try:
    main(sys.argv[1:])
except ScalelabError as error:
    sys.exit(str(error))
