"""Work on both sides at once, and know whose fault a failure is."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from scalelab.definition.experiment import Arm
from scalelab.errors import CannotMeasure
from scalelab.gate.revisions import ScratchCopy

T = TypeVar("T")


@dataclass(frozen=True)
class Side:
    arm: Arm
    copy: ScratchCopy
    # The experiment file's folder, from the repository's root.
    folder: Path


class BaseBroken(Exception):
    """The base has never worked, so there is nothing to compare the change with."""

    def __init__(self, error: CannotMeasure) -> None:
        self.error = error


class BrokenInvariant(CannotMeasure):
    """Whatever its figures are, the change is wrong."""


class SideFailed(Exception):
    def __init__(self, side: str, error: CannotMeasure) -> None:
        self.side, self.error = side, error


@contextmanager
def blaming(side: str) -> Iterator[None]:
    try:
        yield
    except CannotMeasure as error:
        raise SideFailed(side, error) from None


def on_both(jobs: Mapping[str, Callable[[], T]]) -> dict[str, T]:
    pool = ThreadPoolExecutor()
    running = {side: pool.submit(job) for side, job in jobs.items()}
    # Not `with`: after Ctrl-C it would wait for the jobs, which end once their processes have been ended.
    pool.shutdown()
    # If both sides fail, the fault is not the change's.
    running["base"].result()
    return {side: job.result() for side, job in running.items()}
