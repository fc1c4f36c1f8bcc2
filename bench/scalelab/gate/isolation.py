"""Each side must run its own code, however the user's environment reaches the checkout.

Paths into the checkout are pointed at the side's copy, and so are Python's imports. Since that cannot cover every
language, the gate also watches which files are opened, and refuses a side that takes code from anywhere else.
"""

import json
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil

import scalelab
import scalelab_lb
import scalelab_service
from scalelab.errors import BadInput, HarnessFailed
from scalelab.gate.revisions import Checkout, folders_in
from scalelab.hosts import linux
from scalelab.stack.code import Code

HOOK = Path(__file__).with_name("python_hook")
HARNESS = [Path(package.__path__[0]).resolve() for package in (scalelab, scalelab_lb, scalelab_service)]
REMEDY = (
    "Start the service by paths relative to `service.folder`, and let `service.build` make all that it needs "
    "inside that folder, such as its own .venv or node_modules."
)


class Isolation:
    def __init__(self, checkout: Checkout, roots: Mapping[str, Path], scratch: Path) -> None:
        self._checkout, self._refusals = checkout, scratch / "installed-copy"
        self._roots = {side: root.resolve() for side, root in roots.items()}
        self._built_from_ns: dict[str, int] = {}
        self._marker = scratch / "built"
        self.opened_a_changed_file = False

    def code(self, side: str, folder: Path) -> Code:
        """`folder` is the experiment file's, from the repository's root. Ask again after a build, which adds files."""
        root = self._roots[side]
        redirect = partial(self._redirect, root)
        env = {name: moved for name, value in os.environ.items() if (moved := redirect(value)) != value}
        others = [self._checkout.root, *(other for other in self._roots.values() if other != root)]
        env["SCALELAB_SIDE"] = json.dumps([str(root), list(map(str, others)), str(self._refusals)])
        env["PYTHONPATH"] = ":".join(filter(None, [str(HOOK), redirect(os.environ.get("PYTHONPATH", ""))]))
        return Code(env=env, folder=root / folder, redirect=redirect)

    def _redirect(self, root: Path, text: str) -> str:
        def moved(found: re.Match[str]) -> str:
            rest = found[1] or ""
            # What git ignores, such as a virtual environment, is only in the checkout.
            only_there = os.path.lexists(found[0]) and not os.path.lexists(f"{root}{rest}")
            return found[0] if only_there else f"{root}{rest}"

        checkout = re.escape(str(self._checkout.root))
        return re.sub(rf"""(?<![\w.]){checkout}(?![\w.-])(/[^\s:;,'"]*)?""", moved, text)

    @contextmanager
    def watching_checkout(self) -> Iterator[None]:
        """Refuse if anything meanwhile opens a file there that is not the same for both sides."""
        checkout = self._checkout
        files = {checkout.root / name for name in (*checkout.changed, *checkout.ignored_code)}
        files = {path for path in files if not any(path.is_relative_to(package) for package in HARNESS)}
        with _watch({folder for path in files for folder in (path.parent, path.parent / "__pycache__")}) as opened:
            try:
                yield
            finally:
                if taken := sorted(files & set(map(_source_of, opened.take()))):
                    raise BadInput(
                        f"{taken[0]} was opened in your checkout while the sides ran, so both would run the same "
                        f"code. {REMEDY} If an editor opened it just then, run the gate again."
                    )

    @contextmanager
    def building(self, side: str) -> Iterator[None]:
        # The file system's own clock, which is coarser than the system's.
        time.sleep(0.02)
        self._marker.touch()
        self._built_from_ns[side] = self._marker.stat().st_ctime_ns
        with self._watching_sides(side):
            yield

    @contextmanager
    def starting(self, side: str) -> Iterator[None]:
        """While this side alone is started and asked."""
        with self._watching_sides(side) as own:
            yield
        changes_code = any(not name.endswith(".toml") for name in self._checkout.changed)
        if linux.PRESENT and changes_code and not own:
            raise BadInput(f"The {side}'s service opened no file of this repository, so it runs other code. {REMEDY}")

    def check_programs(self, processes: Iterable[psutil.Process]) -> None:
        """Of the base, which was built first: a shared place now holds what the head's build put there."""
        for process in processes if "head" in self._built_from_ns else ():
            with suppress(psutil.Error, OSError):
                words = [process.exe(), *process.cmdline(), *(one.path for one in process.memory_maps())]
                for path in (Path(word).resolve() for word in words if word.startswith("/")):
                    shared = not path.is_relative_to(self._roots["base"]) and os.path.isfile(path)  # noqa: PTH113
                    if shared and _is_program(path) and path.stat().st_ctime_ns >= self._built_from_ns["head"]:
                        raise BadInput(f"Both sides run {path}, which the head's build wrote. {REMEDY}")

    @contextmanager
    def _watching_sides(self, side: str) -> Iterator[set[Path]]:
        """Gives the files of its own copy that the side has opened, once the block has ended."""
        root, own = self._roots[side], set[Path]()
        with _watch(folder for one in self._roots.values() for folder in folders_in(one)) as opened:
            try:
                yield own
            finally:
                files = set(map(_source_of, opened.take()))
                own |= {path for path in files if path.is_relative_to(root)}
                self.opened_a_changed_file |= any(root / name in own for name in self._checkout.changed)
                if self._refusals.exists():
                    installed = self._refusals.read_text()
                    raise BadInput(f"The {side} imports {installed}, which is a copy of one revision. {REMEDY}")
                if taken := sorted(files - own):
                    raise BadInput(f"The {side} opened {taken[0].name} in the other side's copy. {REMEDY}")


def _is_program(path: Path) -> bool:
    return os.access(path, os.X_OK) or path.suffix in Checkout.CODE_SUFFIXES


def _source_of(path: Path) -> Path:
    """Python opens a module's compiled form in place of its source."""
    return path.parent.parent / f"{path.name.partition('.')[0]}.py" if path.parent.name == "__pycache__" else path


def _watch(folders: Iterable[Path]) -> closing[linux.OpenedFiles]:
    try:
        return closing(linux.OpenedFiles(folders))
    except OSError as error:
        raise HarnessFailed(f"could not check that each side runs its own code: {error.strerror}") from None
