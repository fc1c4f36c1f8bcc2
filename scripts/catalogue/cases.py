"""What the catalogue is made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

# In an edit, these stand for as many steps of a loop as cost 5% of a request, and 25% of the one that is slowed.
OVERALL_STEPS, REQUEST_STEPS = "OVERALL_STEPS", "REQUEST_STEPS"
RUNS, INNOCENT_RUNS = 2, 5


class Edit(NamedTuple):
    """With no `old`, the text is added at the file's end."""

    file: str
    old: str
    new: str


@dataclass(frozen=True)
class Case:
    name: str
    change: Sequence[Edit]
    # Made to both sides first, where the example lacks what the change needs.
    setting: Sequence[Edit] = ()
    is_innocent: bool = False
    # The request that must be named, and a part of the statement or function that must be among the first three.
    request: str | None = None
    cause: str | None = None


@dataclass(frozen=True)
class Application:
    """Its first case adds CPU time to every request, and its second to one. They are sized from a pilot run."""

    name: str
    experiment: str
    cases: Sequence[Case]
    pilot_steps: int
