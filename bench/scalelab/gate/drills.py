"""Real gate runs whose right answer is known: a scratch repository, with or without a planted slowdown."""

import json
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct

from scalelab import git
from scalelab.errors import CannotMeasure, Exit
from scalelab.gate.revisions import copy_working_tree, repository_root
from scalelab.hosts.process import Launch
from scalelab.hosts.workspace import Workspace

BENCHMARK = "cached-read"
PLANTED_FILE = "service/scalelab_service/observed.py"
PLANTED_AFTER = "self._in_flight += 1"
PILOT_SPINS = 1500
VERDICTS: dict[int | None, str] = {Exit.PASSED: "pass", Exit.REFUTED: "regression", Exit.INCONCLUSIVE: "inconclusive"}
# It takes a whole core in fits and starts, which is harder to cancel out than a steady load.
NEIGHBOUR = """
import random, time
while True:
    until = time.monotonic() + random.uniform(0.1, 2)
    while time.monotonic() < until:
        pass
    time.sleep(random.uniform(0, 1))
"""


@dataclass(frozen=True)
class Drill:
    name: str
    runs: int
    budget_s: float = 120
    planted_percent: float = 0
    tolerance_percent: float = 5
    busy_neighbour: bool = False


DRILLS = (
    Drill("identical code", 20),
    Drill("5% more CPU", 20, planted_percent=5),
    Drill("2.5% more CPU, with --tolerance 2.5", 10, budget_s=300, planted_percent=2.5, tolerance_percent=2.5),
    Drill("identical code, with a busy neighbour", 3, busy_neighbour=True),
)


class DrillRun(Struct, frozen=True):
    verdict: str
    spent_s: float
    cpu_change_percent: float | None


class ScratchRepository:
    def __init__(self, workspace: Workspace, logs: Path) -> None:
        self._workspace, self._logs = workspace, logs.absolute()
        self._root = copy_working_tree(repository_root(), workspace.new_folder() / "repository", history=False)
        self._clean = (self._root / PLANTED_FILE).read_text()
        who = ["-c", "user.name=scalelab", "-c", "user.email=scalelab@localhost", "-c", "commit.gpgsign=false"]
        for step in (["init"], ["add", "--all"], [*who, "commit", "--no-verify", "--message=Base"]):
            if git.ask(*step, folder=self._root) is None or PLANTED_AFTER not in self._clean:
                raise CannotMeasure("Could not make a scratch repository to plant a slowdown in.")

    def spins_a_percent(self) -> float:
        """Plant a slowdown that is large enough to measure well, to learn how much spinning costs 1%."""
        change = self.run(Drill("pilot", 1), PILOT_SPINS).cpu_change_percent
        if not change or change <= 0:
            raise CannotMeasure(f"The planted slowdown did not show. See {self._logs}.")
        return PILOT_SPINS / change

    def run(self, drill: Drill, spins: int) -> DrillRun:
        # Every spin must cost the same. Those of a range cost double from 257 on, where Python allocates each number.
        planted = self._clean.replace(PLANTED_AFTER, f"{PLANTED_AFTER}; sum(bytes({spins}))")
        (self._root / PLANTED_FILE).write_text(planted if spins else self._clean)
        options = [f"--budget={drill.budget_s}", f"--tolerance={drill.tolerance_percent}", "--format=json"]
        command = [sys.executable, "-P", "-m", "scalelab", "gate", "--base=HEAD", BENCHMARK, *options]
        began_at, name = time.monotonic(), f"gate-{time.time_ns()}"
        neighbours = [Launch("neighbour", [sys.executable, "-c", NEIGHBOUR])] * drill.busy_neighbour
        gate, *others = (
            self._workspace.start(launch, self._logs)
            for launch in (Launch(name, command, folder=self._root), *neighbours)
        )
        try:
            with suppress(CannotMeasure):
                gate.wait_for_success(timeout_s=2 * drill.budget_s, poll_s=0.2)
        finally:
            self._workspace.end([gate, *others])
        spent_s, printed = time.monotonic() - began_at, gate.log.read_text()
        findings = json.loads(printed[printed.index("\n{") :])["findings"] if "\n{" in printed else []
        change = next((one["change_percent"] for one in findings if one["figure"] == "cpu_us_per_request"), None)
        return DrillRun(VERDICTS.get(gate.exit_code, "invalid") if findings else "invalid", spent_s, change)
