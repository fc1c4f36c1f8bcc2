"""The recorder beside k6 and Locust, which must be on PATH. The service is an HAProxy that answers by itself."""

import json
import math
import os
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import psutil
from scripts.speed.table import Table
from scripts.speed.turns import Entrant, Figures, entrant, medians

from scalelab.definition.reading import read_experiment
from scalelab.definition.workload import Load
from scalelab.errors import CannotMeasure
from scalelab.hosts import linux
from scalelab.hosts.process import Launch
from scalelab.hosts.workspace import Workspace
from scalelab.run.trial import Driver
from scalelab.stack import tools
from scalelab.stack.revision import Revision

PEERS = Path(__file__).with_name("peers")
K6 = ["k6", "run", "--quiet", "--no-usage-report", "--address=127.0.0.1:0"]
STEPS, WINDOW_S = 3, 1.5
MAX_LAG_MS, PACED_S = 2, 3
RATES_RPS = (125, 250, 500, *(round(1000 * 2 ** (step / 2)) for step in range(16)))
# k6's scripts have a clock of whole milliseconds, so its lag may read this much too high.
K6_CLOCK_MS = 1


def export_haproxy() -> None:
    """For the service's command."""
    haproxy = tools.require("haproxy")
    os.environ.update(haproxy.env, SPEED_HAPROXY=str(haproxy.path))


@contextmanager
def library(workspace: Workspace, logs: Path, *programs: str) -> Iterator[Entrant]:
    if missing := [name for name in programs if not shutil.which(name)]:
        raise CannotMeasure(f"This part needs {' and '.join(missing)} on PATH.")
    export_haproxy()
    with entrant(
        workspace, read_experiment(PEERS / "flow.toml").arms[0], logs, pinned=False, revision=Revision(folder=PEERS)
    ) as one:
        yield one


def measure_flows(workspace: Workspace, logs: Path) -> Table:
    with library(workspace, logs, "k6", "locust") as service:
        url, users = f"http://127.0.0.1:{service.stack.port}", service.stack.arm.load.users

        def peer(name: str, *command: str | Path) -> Figures:
            return _cost(service, name, lambda: workspace.run(Launch(name, command), logs))

        k6 = [*K6, f"--vus={users}", "--duration=3s", f"--env=URL={url}", str(PEERS / "k6_flow.js")]
        locust = ["locust", "-f", str(PEERS / "locust_flow.py"), "--headless", "--only-summary", "-t4s", f"-H{url}"]
        turns = {
            "the recorder": partial(_cost, service, "wrk", partial(service.turn, flat_out=True)),
            "k6": partial(peer, "k6", *k6),
            "Locust's fast client": partial(peer, "locust", *locust, f"-u{users}", f"-r{users}"),
        }
        found = medians(turns, rounds=5)
    ours = found["the recorder"]
    table = Table(headings=["generator", "flows per second of CPU", "the recorder, times that", "with its HAProxy"])
    for name, one in found.items():
        ratios = [one["own_s"] / ours["own_s"], one["own_s"] / (ours["own_s"] + ours["balancer_s"])]
        table.add(name, 1 / one["own_s"], *(["", ""] if one is ours else ratios))
    return table


def _cost(service: Entrant, program: str, send: Callable[[], object]) -> Figures:
    """CPU time per flow, in the middle of the load, by HAProxy's count of replies."""
    runtime, balancer = service.stack.runtime, service.stack.processes["haproxy"]
    with ThreadPoolExecutor() as pool:
        before, sending = runtime.replies(), pool.submit(send)
        while runtime.replies() == before and not sending.done():
            time.sleep(0.05)
        time.sleep(0.7)
        own = [one for one in psutil.Process().children(recursive=True) if one.name() == program]
        readings = []
        for pause_s in (WINDOW_S, 0):
            replies, own_s = runtime.replies(), sum(map(linux.cpu_s, own))
            readings.append((replies["2xx"], replies["4xx"], own_s, balancer.usage.cpu_s() or 0))
            time.sleep(pause_s)
        sending.result()
    right, refused, own_s, balancer_s = (last - first for first, last in zip(*readings, strict=True))
    if refused:
        raise CannotMeasure(f"{program} sent a step without its saved value.")
    return {"own_s": STEPS * own_s / right, "balancer_s": STEPS * balancer_s / right}


def measure_open_loop(workspace: Workspace, logs: Path) -> Table:
    with library(workspace, logs, "k6") as service:
        summary, invalid_rps = workspace.new_folder() / "summary.json", list[int]()

        def recorder_lag_ms(rate_rps: int) -> float:
            load = Load(path="/health", rate_rps=rate_rps, duration_s=PACED_S - 1, warmup_s=1)
            seen = Driver(service.stack).observe(replace(service.stack.arm, load=load, figures=()), seed=1)
            if seen.limit and seen.limit.kind == "capacity":
                invalid_rps.append(rate_rps)
            elif seen.limit:
                return math.inf
            return seen.send_lag_p99_ms

        def k6_lag_ms(rate_rps: int) -> float:
            told = {"URL": f"http://127.0.0.1:{service.stack.port}/health", "RATE": rate_rps, "SECONDS": PACED_S}
            options = [*(f"--env={name}={value}" for name, value in told.items()), f"--summary-export={summary}"]
            workspace.run(Launch("k6", [*K6, *options, PEERS / "k6_paced.js"]), logs)
            metrics = json.loads(summary.read_bytes())["metrics"]
            if metrics.get("dropped_iterations", {}).get("count"):
                return math.inf
            return float(metrics["lag"]["p(99)"] - metrics["lag"]["min"] - K6_CLOCK_MS)

        lags_ms = _climb({"the recorder": recorder_lag_ms, "k6": k6_lag_ms})
    table = Table(headings=["generator", f"lag under {MAX_LAG_MS} ms up to", "keeps up to", "invalid from"])
    for name, own in lags_ms.items():
        highest = (max((rps for rps in own if own[rps] < bound), default=0) for bound in (MAX_LAG_MS, math.inf))
        table.add(name, *highest, min(invalid_rps) if invalid_rps and name != "k6" else "")
    return table


def _climb(generators: dict[str, Callable[[int], float]]) -> dict[str, dict[int, float]]:
    """By rate, the median lag of three loads. They take turns, and each stops once it has not kept up at two rates."""
    found: dict[str, dict[int, float]] = {name: {} for name in generators}
    for rate_rps in RATES_RPS:
        for name, lag_ms in generators.items():
            if list(found[name].values()).count(math.inf) < 2:
                found[name][rate_rps] = median(lag_ms(rate_rps) for _ in range(3))
    return found
