"""Deliberate slowdowns. A line counts only in the change that adds it, so none becomes a standing allowance."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from scalelab.definition.conversion import Record, read_toml


class Acceptance(Record, frozen=True, kw_only=True):
    benchmark: str
    percent: Annotated[float, Meta(gt=0, le=10_000)]
    reason: Annotated[str, Meta(pattern=r"\S")]
    figure: str | None = None

    def covers(self, figures: Collection[str]) -> dict[str, float]:
        """Wrong answers cannot be accepted."""
        return {key: self.percent / 100 for key in figures if self.figure in (None, key) and key != "ok_share"}


class AcceptedFile(Record, frozen=True, kw_only=True):
    accepted: tuple[Acceptance, ...] = ()


def newly_accepted(in_base: Path, in_change: Path) -> list[Acceptance]:
    old, new = (read_toml(path, AcceptedFile).accepted if path.exists() else () for path in (in_base, in_change))
    return [acceptance for acceptance in new if acceptance not in old]
