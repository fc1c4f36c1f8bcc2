"""Makes a Python service import its own side's code, where an editable install or a link leads to another copy.

It also lets a profiler in. With this folder on PYTHONPATH, it runs in the service's own interpreter, which may be
as old as 3.7.
"""

from __future__ import annotations

# ruff: noqa: PTH113, PTH114, PTH116, PTH118
import functools
import importlib.util
import json
import os
import re
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

PR_SET_PTRACER = 0x59616D61
PACKAGE_FOLDERS = ("site-packages", "dist-packages")
PACKAGE_FILE = re.compile(rf"(.*/(?:{'|'.join(PACKAGE_FOLDERS)}))/(.*)")
# Each import comes through here, so paths are handled as text, which is several times faster than pathlib.
_resolved_folder = functools.lru_cache(maxsize=None)(os.path.realpath)


def _resolved(path: str) -> str:
    folder, name = os.path.split(path)
    is_plain = folder.startswith("/") and name not in ("", ".", "..") and not os.path.islink(path)
    return os.path.join(_resolved_folder(folder), name) if is_plain else os.path.realpath(path)


def _is_within(path: str, folder: Path) -> bool:
    return f"{path}/".startswith(f"{folder}/")


class Redirect:
    """A finder that asks the others, and moves what they find from another copy into this side's."""

    def __init__(self, own: str, others: list[str], refusals: str, foreign_writes_ns: list[list[int]]) -> None:
        # When the other side's build ran. What it wrote to a shared place is not this side's.
        self._foreign_writes_ns = foreign_writes_ns
        self._own, self._others, self._refusals = Path(own), [Path(other) for other in others], Path(refusals)
        self._installed: dict[str, set[str]] = {}
        # Another finder may ask all the others, as this one does.
        self._asking: set[str] = set()

    def _within_other(self, path: str) -> Path | None:
        real = _resolved(path)
        if _is_within(real, self._own):
            return None
        return next((Path(real).relative_to(other) for other in self._others if _is_within(real, other)), None)

    def moved(self, path: str) -> str:
        relative = self._within_other(path)
        if relative is None or set(PACKAGE_FOLDERS) & set(relative.parts) or not (self._own / relative).exists():
            return path
        return str(self._own / relative)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        finders = (one for one in sys.meta_path if one is not self and hasattr(one, "find_spec"))
        if name in self._asking:
            return None
        self._asking.add(name)
        try:
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._asking.discard(name)
        if spec is None or not spec.has_location or spec.origin is None:
            return spec
        origin = self.moved(spec.origin)
        self._refuse_installed_copy(origin)
        return spec if origin == spec.origin else importlib.util.spec_from_file_location(name, origin)

    def _refuse_installed_copy(self, origin: str) -> None:
        """After a `pip install` there is no path to redirect: the code is a copy, made from one revision."""
        if self._foreign_writes_ns and os.path.isfile(origin) and not _is_within(_resolved(origin), self._own):
            written_ns = os.stat(origin).st_ctime_ns
            if any(began <= written_ns <= ended for began, ended in self._foreign_writes_ns):
                self._refusals.write_text(origin)
        installed = PACKAGE_FILE.match(origin)
        if installed:
            folder, name = installed.groups()
            if folder not in self._installed:
                self._installed[folder] = self._copied_files(Path(folder))
            if name in self._installed[folder]:
                self._refusals.write_text(origin)

    def _copied_files(self, folder: Path) -> set[str]:
        files: set[str] = set()
        for note in folder.glob("*.dist-info/direct_url.json"):
            source = json.loads(note.read_bytes())
            url, editable = urlsplit(source.get("url", "")), source.get("dir_info", {}).get("editable")
            # A wheel of somebody else's package may be kept in the repository.
            is_ours = "dir_info" in source or not Path(self.moved(unquote(url.path))).is_file() or "/dist/" in url.path
            if url.scheme == "file" and not editable and is_ours and self._within_other(unquote(url.path)) is not None:
                files |= {line.partition(",")[0] for line in note.with_name("RECORD").read_text().splitlines()}
        return files


def let_profiler_in() -> None:
    """Ubuntu lets only a process's ancestors read it. This adds what the harness starts."""
    import ctypes

    ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_ulong(int(os.environ["SCALELAB_PROFILER_PARENT"])), 0, 0, 0)


def install() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != str(Path(__file__).parent)]
    if "SCALELAB_SIDE" in os.environ:
        redirect = Redirect(*json.loads(os.environ["SCALELAB_SIDE"]))
        sys.path[:] = map(redirect.moved, sys.path)
        sys.meta_path.insert(0, redirect)
    if "SCALELAB_PROFILER_PARENT" in os.environ and sys.platform == "linux" and importlib.util.find_spec("_ctypes"):
        let_profiler_in()
        os.register_at_fork(after_in_child=let_profiler_in)
    # This module has taken the place of the interpreter's own, if there is one.
    hidden = PathFinder.find_spec(__name__)
    if hidden and hidden.loader:
        hidden.loader.exec_module(importlib.util.module_from_spec(hidden))


if __name__ == "sitecustomize":
    install()
