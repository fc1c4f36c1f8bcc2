"""One real gate run, on a scratch copy of an example with a change made to it."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from scripts.catalogue.cases import Application, Case, Edit
from scripts.catalogue.record import ROOT

from scalelab import git
from scalelab.errors import CannotMeasure
from scalelab.hosts.process import Launch
from scalelab.hosts.workspace import Workspace

GIVE_UP_S = 900
# It takes a whole core in fits and starts, which is harder to cancel out than a steady load.
NEIGHBOUR = """
import random, time
while True:
    until = time.monotonic() + random.uniform(0.1, 2)
    while time.monotonic() < until:
        pass
    time.sleep(random.uniform(0, 1))
"""


def node_version() -> str:
    if not shutil.which("node"):
        raise CannotMeasure("The catalogue needs node and npm on PATH.")
    return subprocess.check_output(["node", "--version"], text=True).strip().removeprefix("v")


def make_repository(folder: Path, application: Application, case: Case, steps: Mapping[str, int]) -> None:
    """The change is left uncommitted."""
    shutil.copytree(
        ROOT / "examples" / application.name,
        folder,
        ignore=shutil.ignore_patterns("node_modules", "results", "__pycache__"),
    )
    _apply(case.setting, folder, steps)
    who = ["-c", "user.name=scalelab", "-c", "user.email=scalelab@localhost", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "--all"], [*who, "commit", "--no-verify", "--message=Base"]):
        if git.ask(*command, folder=folder) is None:
            raise CannotMeasure("Could not make a scratch repository.")
    _apply(case.change, folder, steps)


def _apply(edits: Iterable[Edit], folder: Path, steps: Mapping[str, int]) -> None:
    for file, old, new in edits:
        text = (folder / file).read_text() if (folder / file).exists() else ""
        if old not in text:
            raise CannotMeasure(f"The catalogue is out of date: {file} lacks {old!r}.")
        text = text.replace(old, new) if old else text + new
        for placeholder, count in steps.items():
            text = text.replace(placeholder, str(count))
        (folder / file).write_text(text)


def run_gate(
    application: Application, case: Case, steps: Mapping[str, int], logs: Path, *, has_neighbour: bool = False
) -> tuple[int, dict[str, Any]]:
    """Its exit code, and what it printed as JSON."""
    with Workspace() as workspace:
        folder = workspace.new_folder() / "repository"
        make_repository(folder, application, case, steps)
        options = ["--base=HEAD", "--format=json", f"--results={logs}", f"--html={logs}/gate.html"]
        command = [sys.executable, "-P", "-m", "scalelab", "gate", application.experiment, *options]
        if has_neighbour:
            workspace.start(Launch("neighbour", [sys.executable, "-c", NEIGHBOUR]), logs)
        gate = workspace.start(Launch("gate", command, folder=folder, ready_timeout_s=GIVE_UP_S), logs)
        with suppress(CannotMeasure):
            gate.wait_for_success(poll_s=0.2)
        _, brace, printed = gate.log.read_text().partition("\n{")
        if gate.exit_code is None or not brace:
            raise gate.failure("gave no verdict")
        return gate.exit_code, json.loads(brace + printed)
