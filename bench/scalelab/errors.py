"""Exit codes, and the errors that reach the user as a message."""

import re
from collections.abc import Iterable
from enum import IntEnum


class Exit(IntEnum):
    PASSED = 0
    REFUTED = 1
    BAD_INPUT = 2
    NOT_MEASURED = 3
    INCONCLUSIVE = 4


_EXITS = {
    **dict.fromkeys(("refuted", "regression"), Exit.REFUTED),
    "invalid": Exit.NOT_MEASURED,
    "inconclusive": Exit.INCONCLUSIVE,
    **dict.fromkeys(("improvement", "pass", "passed", "holds", "measured", "not judged"), Exit.PASSED),
}
# Worst first.
VERDICTS = list(_EXITS)
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def worst(verdicts: Iterable[str]) -> str:
    return min(verdicts, key=VERDICTS.index, default="measured")


def exit_for(verdict: str) -> Exit:
    return _EXITS[verdict]


def printable(text: str) -> str:
    """Without what a terminal would obey or an XML parser would refuse. Newlines and tabs stay."""
    return _UNPRINTABLE.sub("\ufffd", text)


class ScalelabError(Exception):
    """`reason` may be stored, so it holds only scalelab's own words and the names in an experiment file.

    Whatever comes from a command, a request, a reply or a log goes in `detail`, which only the terminal shows.
    """

    exit: Exit

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(printable(f"{reason}: {detail}" if detail else reason))
        self.reason, self.detail = reason, detail


class BadInput(ScalelabError):
    exit = Exit.BAD_INPUT


class CannotMeasure(ScalelabError):
    exit = Exit.NOT_MEASURED


class WrongReply(CannotMeasure):
    """The service is up, but does not answer as it should."""


class HarnessFailed(CannotMeasure):
    """The harness or its machine was at fault, so this says nothing about the service."""
