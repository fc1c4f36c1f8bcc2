"""Makes a Python service import its own side's code, where an editable install or a link leads to another copy.

The gate puts this folder on PYTHONPATH, so this runs in the service's own interpreter, which may be as old as 3.7.
"""

from __future__ import annotations

import importlib.util
import json
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

PACKAGE_FOLDERS = ("site-packages", "dist-packages")


class Redirect:
    """A finder that asks the others, and moves what they find from another copy into this side's."""

    def __init__(self, own: str, others: list[str], refusals: str, foreign_writes_ns: list[list[int]]) -> None:
        # When the other side's build ran. What it wrote to a shared place is not this side's.
        self._foreign_writes_ns = foreign_writes_ns
        self._own, self._others, self._refusals = Path(own), [Path(other) for other in others], Path(refusals)
        self._installed: dict[Path, set[str]] = {}
        # Another finder may ask all the others, as this one does.
        self._asking: set[str] = set()

    def _within_other(self, path: str) -> Path | None:
        real = Path(path).resolve()
        if self._own in (real, *real.parents):
            return None
        return next((real.relative_to(other) for other in self._others if other in (real, *real.parents)), None)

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
        self._refuse_installed_copy(Path(origin))
        return spec if origin == spec.origin else importlib.util.spec_from_file_location(name, origin)

    def _refuse_installed_copy(self, origin: Path) -> None:
        """After a `pip install` there is no path to redirect: the code is a copy, made from one revision."""
        if self._foreign_writes_ns and origin.is_file() and self._own not in origin.resolve().parents:
            written_ns = origin.stat().st_ctime_ns
            if any(began <= written_ns <= ended for began, ended in self._foreign_writes_ns):
                self._refusals.write_text(str(origin))
        folder = next((parent for parent in origin.parents if parent.name in PACKAGE_FOLDERS), None)
        if folder is None:
            return
        if folder not in self._installed:
            self._installed[folder] = self._copied_files(folder)
        if str(origin.relative_to(folder)) in self._installed[folder]:
            self._refusals.write_text(str(origin))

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


def install() -> None:
    redirect = Redirect(*json.loads(os.environ["SCALELAB_SIDE"]))
    sys.path[:] = [redirect.moved(entry) for entry in sys.path if entry != str(Path(__file__).parent)]
    sys.meta_path.insert(0, redirect)
    # This module has taken the place of the interpreter's own, if there is one.
    hidden = PathFinder.find_spec(__name__)
    if hidden and hidden.loader:
        hidden.loader.exec_module(importlib.util.module_from_spec(hidden))


if "SCALELAB_SIDE" in os.environ:
    install()
