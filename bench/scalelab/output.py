"""Standard output and error, made so that a failed write cannot pass for a verdict."""

import io
import os
import sys

from scalelab.errors import Exit

# What a shell reports for a program that SIGPIPE ended.
BROKEN_PIPE = 141


class OutputFailed(BaseException):
    """Not an OSError, which click and rich would each turn into exit code 1."""

    def __init__(self, error: OSError) -> None:
        self.error = error
        self.exit = BROKEN_PIPE if isinstance(error, BrokenPipeError) else Exit.NOT_MEASURED


class _Stream(io.FileIO):
    failed = False

    def write(self, data: object) -> int:
        assert isinstance(data, bytes | memoryview)
        try:
            return len(data) if self.failed else super().write(data)
        except OSError as error:
            self.failed = True
            # Progress and messages may be lost, but not results.
            if self.fileno() == 1:
                raise OutputFailed(error) from None
            return len(data)


def guard_streams() -> None:
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        stream = getattr(sys, name)
        if stream is None:
            # It was closed. The next file to be opened would take its number, and get the output.
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
        if descriptor:
            raw = io.BufferedWriter(_Stream(descriptor, "w", closefd=False))
            setattr(sys, name, io.TextIOWrapper(raw, stream and stream.encoding, "replace", line_buffering=True))
