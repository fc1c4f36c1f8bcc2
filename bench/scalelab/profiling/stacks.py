"""Read what py-spy and perf have recorded as series of call stacks, in the order in which they were seen."""

import functools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from scalelab.analysis.causes import CallStack, Function

PACKAGE = re.compile(r".*/(?:site-packages|dist-packages|node_modules|lib/python3[\d.]*)/(.*)")
RUNTIME = re.compile(r"node:|<|\[|/(?:usr|lib|lib64|nix|opt)/|.*/node\Z")
# As perf prints a frame, and as Node names a function in it: with a mark of how it was compiled, and its place.
PERF_FRAME = re.compile(r"\s+[0-9a-f]+ (.*) \((.*)\)")
NODE_FUNCTION = re.compile(
    r"(?:JS|LazyCompile|Function|InterpretedFunction|Eval|Script):[~^+*]?'?(.*) (?:file://)?((?:/|node:).*?)(?::\d+)*"
)


@dataclass(frozen=True)
class Places:
    """Where a side's files are, so that a function has the same name on both sides and no path of this machine."""

    folder: Path | None
    workspace: Path

    @functools.cache  # noqa: B019 (there are few, and they are small)
    def function(self, name: str, file: str) -> Function:
        if packaged := PACKAGE.fullmatch(file):
            return Function(name, packaged[1], is_own=False)
        path, folder = Path(file), self.folder and self.folder.resolve()
        if folder and (path.is_relative_to(folder) or path.is_relative_to(self.workspace)):
            return Function(name, os.path.relpath(path, folder), is_own=True)
        if RUNTIME.match(file):
            return Function(name, path.name if path.is_absolute() else file, is_own=False)
        return Function(name, "/".join(path.parts[-2:]), is_own=True)


class Frame(msgspec.Struct):
    name: str
    file: str | None = None


class Thread(msgspec.Struct):
    samples: list[list[int]]


class Speedscope(msgspec.Struct):
    profiles: list[Thread]
    shared: dict[str, list[Frame]]


def from_py_spy(recording: bytes, places: Places) -> Iterator[list[CallStack]]:
    """One series for each thread."""
    read = msgspec.json.decode(recording, type=Speedscope)
    # A frame with no file stands for a process.
    functions = [frame.file and places.function(frame.name, frame.file) for frame in read.shared["frames"]]
    for thread in read.profiles:
        stacks = (tuple(one for place in sample if (one := functions[place])) for sample in thread.samples)
        yield [stack for stack in stacks if stack]


def from_perf(script: str, places: Places) -> Iterator[list[CallStack]]:
    @functools.cache
    def function(line: str) -> Function | None:
        if not (frame := PERF_FRAME.fullmatch(line)):
            return None
        name, file = frame.groups()
        if in_node := NODE_FUNCTION.fullmatch(name):
            return places.function(in_node[1] or "(anonymous)", in_node[2])
        return places.function(name, "[compiled code]" if file.endswith(".map") else file)

    stacks = (tuple(filter(None, map(function, reversed(sample.splitlines())))) for sample in script.split("\n\n"))
    yield [stack for stack in stacks if stack]
