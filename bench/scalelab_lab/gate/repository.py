"""A copy of scalelab's own repository, as one side of the gate."""

import re
import sys
from importlib import metadata
from pathlib import Path

from scalelab.definition.locating import files_in
from scalelab.gate.revisions import ScratchCopy
from scalelab.gate.runner import Benchmark
from scalelab.hosts.process import Launch
from scalelab.hosts.workspace import Workspace
from scalelab.stack.revision import Revision
from scalelab_lab.gate.micro_benchmark import MicroBenchmark

SETUP_TIMEOUT_S = 900


def holds_lab(root: Path) -> bool:
    return (root / "service/scalelab_service").is_dir()


def revision_in(root: Path, workspace: Workspace, logs: Path) -> Revision:
    """It runs on the harness's own packages if it locks the same ones, or else installs its own."""
    python = Path(sys.executable)
    if not _is_installed(root / "requirements.txt"):
        print(f"The {root.name} locks other Python packages. Installing them...", file=sys.stderr)
        command = [python, root / "scripts/bootstrap.py"]
        workspace.run(Launch(f"setup-{root.name}", command, ready_timeout_s=SETUP_TIMEOUT_S), logs)
        python = root / ".venv/bin/python"
    return Revision(python, {"PYTHONPATH": f"{root}/service:{root}/lb", "PYTHONDONTWRITEBYTECODE": ""})


def experiments_in(root: Path, *, gated_unasked: bool) -> dict[str, Path]:
    """By name, each as a path from the root."""
    files = files_in(_package(root) / ("gate/main_paths" if gated_unasked else "experiments"))
    return {name: path.relative_to(root) for name, path in files.items()}


def microbenchmarks(base: ScratchCopy, head: ScratchCopy, cpu_tolerance: float | None) -> Benchmark:
    revisions = {"base": base.revision, "head": head.revision}
    return MicroBenchmark(_package(base.root) / "micro/cases.py", revisions, cpu_tolerance)


def _package(root: Path) -> Path:
    """Release 0.1.0 keeps the same files in the harness's package."""
    return root / ("bench/scalelab_lab" if (root / "bench/scalelab_lab").is_dir() else "bench/scalelab")


def _is_installed(requirements: Path) -> bool:
    if not requirements.exists():
        return True
    locked: dict[str, set[str | None]] = {}
    for name, version, marker in re.findall(r"^([\w.-]+)==(\S+)( ;)?", requirements.read_text(), re.MULTILINE):
        # A line with a marker may not apply to this machine.
        locked.setdefault(name, set()).update([version, None] if marker else [version])
    return all(_version(name) in versions for name, versions in locked.items())


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
