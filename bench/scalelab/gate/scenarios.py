"""Real gate runs whose right answer is known: a scratch repository, with or without an injected slowdown."""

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
from scalelab.plugin import lab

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
class Scenario:
    name: str
    runs: int
    budget_s: float = 120
    injected_percent: float = 0
    tolerance_percent: float = 5
    busy_neighbour: bool = False


SCENARIOS = (
    Scenario("identical code", 20),
    Scenario("5% more CPU", 20, injected_percent=5),
    Scenario("2.5% more CPU, with --tolerance 2.5", 10, budget_s=300, injected_percent=2.5, tolerance_percent=2.5),
    Scenario("identical code, with a busy neighbour", 3, busy_neighbour=True),
)


class ScenarioRun(Struct, frozen=True):
    verdict: str
    spent_s: float
    cpu_change_percent: float | None


class ScratchRepository:
    def __init__(self, workspace: Workspace, logs: Path) -> None:
        self._workspace, self._logs = workspace, logs.absolute()
        self._benchmark, self._file, self._line = lab().repository().SLOWDOWN_AT
        self._root = copy_working_tree(repository_root(), workspace.new_folder() / "repository", history=False)
        self._clean = (self._root / self._file).read_text()
        who = ["-c", "user.name=scalelab", "-c", "user.email=scalelab@localhost", "-c", "commit.gpgsign=false"]
        for step in (["init"], ["add", "--all"], [*who, "commit", "--no-verify", "--message=Base"]):
            if git.ask(*step, folder=self._root) is None or self._line not in self._clean:
                raise CannotMeasure("Could not make a scratch repository to inject a slowdown in.")

    def spins_per_percent(self) -> float:
        """Inject a slowdown that is large enough to measure well, to learn how much spinning costs 1%."""
        change = self.run(Scenario("pilot", 1), PILOT_SPINS).cpu_change_percent
        if not change or change <= 0:
            raise CannotMeasure(f"The injected slowdown did not show. See {self._logs}.")
        return PILOT_SPINS / change

    def run(self, scenario: Scenario, spins: int) -> ScenarioRun:
        # Every spin must cost the same. Those of a range cost double from 257 on, where Python allocates each number.
        injected = self._clean.replace(self._line, f"{self._line}; sum(bytes({spins}))")
        (self._root / self._file).write_text(injected if spins else self._clean)
        options = [f"--budget={scenario.budget_s}", f"--tolerance={scenario.tolerance_percent}", "--format=json"]
        command = [sys.executable, "-P", "-m", "scalelab", "gate", "--base=HEAD", self._benchmark, *options]
        began_at, name = time.monotonic(), f"gate-{time.time_ns()}"
        neighbours = [Launch("neighbour", [sys.executable, "-c", NEIGHBOUR])] if scenario.busy_neighbour else []
        gate, *others = (
            self._workspace.start(launch, self._logs)
            for launch in (Launch(name, command, folder=self._root, ready_timeout_s=2 * scenario.budget_s), *neighbours)
        )
        try:
            with suppress(CannotMeasure):
                gate.wait_for_success(poll_s=0.2)
        finally:
            self._workspace.end([gate, *others])
        spent_s, printed = time.monotonic() - began_at, gate.log.read_text()
        findings = json.loads(printed[printed.index("\n{") :])["findings"] if "\n{" in printed else []
        change = next((one["change_percent"] for one in findings if one["figure"] == "cpu_us_per_request"), None)
        return ScenarioRun(VERDICTS.get(gate.exit_code, "invalid") if findings else "invalid", spent_s, change)
