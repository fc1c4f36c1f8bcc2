"""Deliberate slowdowns. A line counts only in the change that adds it, so none becomes a standing allowance."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from scalelab.analysis.sequential import Criterion
from scalelab.definition.conversion import Record, read_toml
from scalelab.errors import BadInput

ACCEPTED = "accepted.toml"


class Acceptance(Record, frozen=True, kw_only=True):
    benchmark: str
    percent: Annotated[float, Meta(gt=0, le=10_000)]
    reason: Annotated[str, Meta(pattern=r"\S")]
    figure: str | None = None

    def covers(self, criteria: Mapping[str, Criterion]) -> dict[str, float]:
        """Failed requests cannot be accepted."""
        named = (key for key, one in criteria.items() if self.figure in (None, key, one.metric.name))
        return {key: self.percent / 100 for key in named if not criteria[key].metric.is_outcome_share}


class AcceptedFile(Record, frozen=True, kw_only=True):
    accepted: tuple[Acceptance, ...] = ()


def newly_accepted(in_base: Path, in_change: Path) -> list[Acceptance]:
    new = read_toml(in_change, AcceptedFile).accepted if in_change.exists() else ()
    try:
        old = read_toml(in_base, AcceptedFile).accepted if in_base.exists() else ()
    except BadInput:
        # The change mends the file, and none of its lines can be shown to be new.
        return []
    return [acceptance for acceptance in new if acceptance not in old]
