"""Requests as a source recorded them, and a count of what was left out."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple


class Recorded(NamedTuple):
    method: str
    # The path and the query.
    target: str
    # 0 where the source does not say.
    status: int = 0
    headers: tuple[tuple[str, str], ...] = ()
    body: str = ""
    # The fields of a multipart body: each one's name, its text, and the name of its file if it is one.
    parts: tuple[tuple[str, str, str], ...] = ()


@dataclass
class Traffic:
    kind: str
    origin: str = ""
    requests: Counter[Recorded] = field(default_factory=Counter)
    # By reason, in scalelab's own words.
    left_out: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
