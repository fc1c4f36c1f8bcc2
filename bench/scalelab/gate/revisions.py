"""Scratch copies of the two revisions, so that the gate never alters the user's checkout."""

import os
import re
import shutil
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from scalelab import git
from scalelab.errors import BadInput, CannotMeasure
from scalelab.hosts.process import Launch
from scalelab.hosts.workspace import Workspace
from scalelab.stack.code import Code

SETUP_TIMEOUT_S = 900


@dataclass(frozen=True)
class Tree:
    name: str
    root: Path
    code: Code

    @property
    def has_lab(self) -> bool:
        return (self.root / "service/scalelab_service").is_dir()


def repository_root() -> Path:
    root = git.line("rev-parse", "--show-toplevel")
    if root is None:
        raise BadInput("The gate compares revisions, and this folder is not in a git repository.")
    return Path(root)


def here(root: Path) -> Path:
    """The current folder, from the repository's root."""
    return Path.cwd().resolve().relative_to(root.resolve())


def merge_base(revision: str) -> str:
    commit = git.line("merge-base", "HEAD", git.resolve(revision))
    if commit is None:
        raise BadInput(f"HEAD and `{revision}` have no common commit here. {git.fetch_advice()}")
    return commit


def copy_commit(commit: str, folder: Path) -> Path:
    """Through an index of its own. `git archive` would leave out what is marked export-ignore."""
    root, index = repository_root(), folder.with_suffix(".index")
    folder.mkdir()
    for step in (
        ["read-tree", commit],
        ["checkout-index", "--all", "--ignore-skip-worktree-bits", f"--prefix={folder}/"],
    ):
        if git.ask(*step, folder=root, index=index) is None:
            raise CannotMeasure(f"git could not check out {commit[:12]}. {git.fetch_advice()}")
    return folder


def copy_working_tree(folder: Path) -> Path:
    """What would be committed if everything were added: all but the ignored files."""
    root = repository_root()
    listed = git.ask("ls-files", "-z", "--cached", "--others", "--exclude-standard", folder=root) or b""
    folder.mkdir()
    for name in map(os.fsdecode, set(listed.split(b"\0")[:-1])):
        if (root / name).is_file() or (root / name).is_symlink():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(root / name, folder / name, follow_symlinks=False)
    return folder


def prepare(name: str, root: Path, workspace: Workspace, logs: Path) -> Tree:
    """A copy of the lab runs on the harness's own packages if it locks the same ones, or else installs its own."""
    python = Path(sys.executable)
    tree = Tree(name, root, Code())
    if tree.has_lab and not _is_installed(root / "requirements.txt"):
        print(f"The {name} locks other Python packages. Installing them...", file=sys.stderr)
        setup = Launch(f"setup-{name}", [python, root / "scripts/bootstrap.py"], ready_timeout_s=SETUP_TIMEOUT_S)
        workspace.run(setup, logs)
        python = root / ".venv/bin/python"
    return (
        Tree(name, root, Code(python, {"PYTHONPATH": f"{root}/service:{root}/lb", "PYTHONDONTWRITEBYTECODE": ""}))
        if tree.has_lab
        else tree
    )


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
