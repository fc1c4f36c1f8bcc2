"""The default gate on the lab: on innocent changes, and on slowdowns that cost goodput and little CPU time."""

import json
from pathlib import Path

from scripts.speed.histories import History
from scripts.speed.table import Table

from scalelab.hosts.workspace import Workspace

FILE, PLACE = "service/scalelab_service/observed.py", "        self._in_flight += 1\n"
INNOCENT_RUNS = 3
HELPERS = """

import time

last_at, last_cpu_s, is_at_full_rate = 0.0, 0.0, False


def stall(every_s, for_s):
    global last_at
    if perf_counter() - last_at > every_s:
        last_at = perf_counter()
        time.sleep(for_s)


def work_at_full_rate():
    global last_at, last_cpu_s, is_at_full_rate
    if perf_counter() - last_at > 0.1:
        is_at_full_rate = time.process_time() - last_cpu_s > 0.07
        last_at, last_cpu_s = perf_counter(), time.process_time()
    sum(range(8000 * is_at_full_rate))
"""
# What each request calls, and the benchmark that is gated.
SLOWDOWNS = {
    "a stall of 130 ms once a second": ("stall(1, 0.13)", "storefront"),
    "a stall of 1 ms every 8 ms": ("stall(0.008, 0.001)", "cached-read"),
    "more CPU time, at the full rate alone": ("work_at_full_rate()", "storefront"),
}


def measure(workspace: Workspace, logs: Path) -> Table:
    table = Table(headings=["change", "benchmarks", "change in goodput, %", "verdict", "seconds"])
    history = History(workspace, logs)
    source = (history.root / FILE).read_text()

    def gate(change: str, call: str, *names: str) -> None:
        (history.root / FILE).write_text(source.replace(PLACE, f"        {call}\n{PLACE}") + HELPERS)
        printed = json.loads(history.scalelab("gate", *names, "--base=HEAD", "--format=json", "--no-explain"))
        goodput = [one["change_percent"] for one in printed["findings"] if one["figure"] == "goodput_rps"]
        table.add(
            change, *((names[0], goodput[0]) if names else ("all", "")), printed["verdict"], printed["measuring_s"]
        )

    for _ in range(INNOCENT_RUNS):
        gate("a comment and unused code", "# A comment.")
    for change, (call, name) in SLOWDOWNS.items():
        gate(change, call, name)
    return table
