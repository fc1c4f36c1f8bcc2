"""A data table as two files that the recorder maps: all cells end to end, and where each one starts."""

import itertools
import threading
from pathlib import Path

import numpy as np

from scalelab.definition.data import Table, rows_of
from scalelab.errors import BadInput

ROWS_AT_A_TIME = 1000
_writing = threading.Lock()


def stored(name: str, table: Table, folder: Path) -> Path:
    """The path of its offsets. It is written once for each folder."""
    path = folder / f"data-{table.digest}"
    with _writing:
        if not path.exists():
            draft, rows, end, cell_count = path.with_suffix(".draft"), rows_of(table.source), 0, 0
            next(rows)
            with draft.open("wb") as offsets, path.with_suffix(".cells").open("wb") as cells:
                offsets.write(np.uint32(0).tobytes())
                while batch := [cell.encode() for row in itertools.islice(rows, ROWS_AT_A_TIME) for cell in row]:
                    cells.write(b"".join(batch))
                    ends = end + np.cumsum(np.fromiter(map(len, batch), np.int64))
                    offsets.write(ends.astype(np.uint32).tobytes())
                    end, cell_count = int(ends[-1]), cell_count + len(batch)
            if cell_count != table.count * len(table.columns):
                raise BadInput(f"data.{name}: its file has changed since the run began.")
            draft.rename(path)
    return path
