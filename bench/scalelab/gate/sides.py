"""A side of the gate, and the ways in which one can be wrong whatever its figures are."""

from dataclasses import dataclass
from pathlib import Path

from scalelab.definition.experiment import Arm
from scalelab.errors import CannotMeasure
from scalelab.gate.revisions import ScratchCopy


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
