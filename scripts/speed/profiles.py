"""Where the CPU time of three requests goes: by server, by package, and to the libraries alone."""

import re
import sys
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import msgspec
from scripts.speed.endpoints import ORDER, SETTINGS
from scripts.speed.table import Table
from scripts.speed.turns import CATALOG, Entrant, LibrariesAlone, entrant, lab

from scalelab.analysis import figures
from scalelab.definition.experiment import Arm
from scalelab.definition.metrics import CPU, Figure
from scalelab.definition.workload import Load
from scalelab.errors import CannotMeasure
from scalelab.hosts.process import Launch
from scalelab.hosts.workspace import Workspace
from scalelab.load.generator import StartBarrier
from scalelab.run.together import at_once
from scalelab.run.trial import Driver

SECONDS = 6
LOADS = {
    "cached read": CATALOG,
    "storefront page": Load(path="/api/storefront", users=2),
    "fulfillment": Load(
        method="POST", path="/api/fulfillments", body=ORDER, headers={"Idempotency-Key": "{n}"}, users=8
    ),
}
SERVERS = {"replica": "the replica", "balancer": "HAProxy", "store": "Postgres and Redis", "external": "the mocks"}
PACKAGES = ("scalelab_service", "aiohttp", "asyncpg", "redis", "asyncio", "falcon", "granian", "prometheus_client")


def measure(workspace: Workspace, logs: Path) -> Table:
    columns = []
    for number, load in enumerate(LOADS.values()):
        arm = lab(msgspec.structs.replace(load, duration_s=SECONDS, warmup_s=0.2), **SETTINGS)
        with entrant(workspace, arm, logs / str(number), pinned=True) as one:
            columns.append(_by_server_us(one) | _by_package_percent(one, workspace, logs))
    table = Table(headings=["spent in", *LOADS])
    for row in columns[0]:
        table.add(row, *(column[row] for column in columns))
    return table


def measure_floor(workspace: Workspace, logs: Path) -> Table:
    """The lab and its libraries alone take each load at once on one core, as the sides of a gate do."""
    table = Table(headings=["CPU time per request", "the lab, us", "its libraries alone, us", "% of the lab"])
    for name, load in list(LOADS.items())[1:]:
        arm = lab(msgspec.structs.replace(load, duration_s=2, warmup_s=0.2), **SETTINGS)
        arm = replace(arm, figures=(Figure(CPU), Figure("ok_share")))
        with (
            entrant(workspace, arm, logs / name / "lab", pinned=True) as shop,
            entrant(workspace, arm, logs / name / "alone", pinned=True, revision=LibrariesAlone()) as alone,
        ):
            turns = [at_once({"lab": shop.driver, "alone": alone.driver}, partial(_cpu_us, arm)) for _ in range(5)]
        share = median(one["alone"] / one["lab"] for one in turns)
        table.add(name, *(median(one[side] for one in turns) for side in ("lab", "alone")), 100 * share)
    return table


def _cpu_us(arm: Arm, driver: Driver, barrier: StartBarrier) -> float:
    values = figures.measure(driver.observe(arm, 1, barrier).evidence, arm.figures, {}).values
    if values["ok_share"] < 0.99:
        raise CannotMeasure(f"Only {values['ok_share']:.1%} of {arm.load.path} was ok: {driver.stack.options.logs}")
    return values[CPU]


def _by_server_us(one: Entrant) -> dict[str, float]:
    def read() -> dict[str, float]:
        used_s = dict.fromkeys(SERVERS, 0.0)
        for process in one.stack.processes.values():
            if process.launch.role in used_s:
                used_s[process.launch.role] += process.usage.cpu_s() or 0
        return used_s | {"replies": one.stack.runtime.replies()["2xx"]}

    before = read()
    one.turn()
    spent = {name: total - before[name] for name, total in read().items()}
    return {f"{words}, us": 1e6 * spent[role] / spent["replies"] for role, words in SERVERS.items()}


def _by_package_percent(one: Entrant, workspace: Workspace, logs: Path) -> dict[str, float]:
    """A sample counts for the innermost of these packages on its stack, with the native code that it called."""
    output, worker = workspace.new_folder() / "stacks", one.stack.having("replica")[0].family()[-1]
    options = [
        "--gil",
        "--rate=250",
        f"--duration={SECONDS}",
        "--format=raw",
        f"--output={output}",
        f"--pid={worker.pid}",
    ]
    profiler = workspace.start(Launch("py-spy", [Path(sys.executable).with_name("py-spy"), "record", *options]), logs)
    one.turn(flat_out=True)
    profiler.wait_for_success()
    samples = Counter[str]()
    for line in output.read_text().splitlines():
        if packages := re.findall(rf"\(({'|'.join(PACKAGES)})/", line):
            samples[packages[-1]] += int(line.rpartition(" ")[2])
    return {f"`{name}`, % of the replica's Python": round(100 * samples[name] / samples.total()) for name in PACKAGES}
