"""What a part measures, as it is saved and shown."""

from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from scalelab.analysis.statistics import significant
from scalelab.hosts.workspace import Workspace
from scalelab.report.findings import markdown_table
from scalelab.results.format import SCHEMA_VERSION


class Table(Struct, kw_only=True):
    schema_version: int = SCHEMA_VERSION
    headings: list[str]
    rows: list[list[str | float]] = []

    def add(self, *row: str | float) -> None:
        self.rows.append([cell if isinstance(cell, str) else significant(cell, 3) for cell in row])

    @property
    def markdown(self) -> str:
        cells = [[cell if isinstance(cell, str) else f"{cell:,.7g}" for cell in row] for row in self.rows]
        return markdown_table(tuple(self.headings), cells)


Part = Callable[[Workspace, Path], Table]
