"""Exit codes, and the errors that reach the user as a message."""

from collections.abc import Iterable
from enum import IntEnum


class Exit(IntEnum):
    PASSED = 0
    REFUTED = 1
    BAD_INPUT = 2
    NOT_MEASURED = 3
    INCONCLUSIVE = 4


def worst(codes: Iterable[Exit]) -> Exit:
    return min((code for code in codes if code), default=Exit.PASSED)


class ScalelabError(Exception):
    exit: Exit


class BadInput(ScalelabError):
    exit = Exit.BAD_INPUT


class CannotMeasure(ScalelabError):
    exit = Exit.NOT_MEASURED


class WrongReply(CannotMeasure):
    """The service answers, but not as it should."""
