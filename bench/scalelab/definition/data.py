"""The `[data.NAME]` tables: rows from a CSV file or from a list. A file is streamed, and never held in memory."""

import csv
import hashlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, TextIO

from msgspec import Meta
from msgspec.structs import replace

from scalelab.definition.calls import FileName, Scalar, as_text
from scalelab.definition.conversion import Record
from scalelab.errors import BadInput

MAX_FILE_BYTES = 1_000_000_000
MAX_ROWS, MAX_COLUMNS, MAX_HEADER_CHARACTERS = 10_000_000, 200, 100_000
DELIMITERS = ",;\t"
# As a whole segment of a path, a server would drop these or step up by them.
NO_SEGMENTS = frozenset(("", ".", ".."))


class Data(Record, frozen=True, kw_only=True):
    file: FileName = ""
    values: tuple[Scalar, ...] = ()
    rows: tuple[dict[str, Scalar], ...] = ()
    delimiter: Annotated[str, Meta(pattern=r'\A[^"\r\n]?\Z')] = ""
    draw: Literal["in_order", "random", "zipf", "once"] = "in_order"
    exponent: Annotated[float, Meta(gt=0, le=10)] = 1


class Table(Record, frozen=True, kw_only=True):
    """What reading one found."""

    source: Data
    columns: tuple[str, ...]
    count: int
    digest: str
    # By column, the first row whose value cannot be a segment of a path.
    no_segment: dict[str, int] = {}

    def column(self, written: str | None) -> str:
        """As the file spells it. Case matters only where it tells two apart."""
        alike = [name for name in self.columns if name.casefold() == (written or self.columns[0]).casefold()]
        return alike[0] if len(alike) == 1 else written or self.columns[0]

    @property
    def identity(self) -> list[object]:
        """The same wherever its file lies, and however that was saved."""
        return [self.digest, self.source.draw, self.source.exponent]


def read_table(written: Data, folder: Path, where: str) -> Table:
    if sum(map(bool, (written.file, written.values, written.rows))) != 1:
        raise BadInput(f"{where}: give one of `file`, `values` and `rows`, with at least one row.")
    source = replace(written, file=str((folder / written.file).absolute())) if written.file else written
    digest, no_segment, count = hashlib.sha256(), dict[str, int](), 0
    try:
        rows = rows_of(source)
        columns = tuple(next(rows))
        digest.update("\0".join(columns).encode())
        for count, row in enumerate(rows, 1):
            digest.update(("\0\0" + "\0".join(row)).encode())
            if not NO_SEGMENTS.isdisjoint(row):
                for column in itertools.compress(columns, map(NO_SEGMENTS.__contains__, row)):
                    no_segment.setdefault(column, count)
            if count > MAX_ROWS:
                raise BadInput(f"it has over {MAX_ROWS:,} rows.")
        if not count:
            raise BadInput("it has no rows under its first line, which names the columns.")
    except BadInput as error:
        raise BadInput(f"{where}: {f'{written.file}: ' if written.file else ''}{error}") from None
    return Table(source=source, columns=columns, count=count, digest=digest.hexdigest(), no_segment=no_segment)


def rows_of(source: Data) -> Iterator[list[str]]:
    """The names of the columns, and then each row."""
    if source.values:
        yield ["value"]
        yield from ([as_text(value)] for value in source.values)
    elif source.rows:
        yield (columns := list(source.rows[0]))
        for number, row in enumerate(source.rows, 1):
            if row.keys() != source.rows[0].keys() or not row:
                raise BadInput(f"row {number} does not have the keys of the first: {', '.join(columns)}.")
            yield [as_text(row[column]) for column in columns]
    else:
        yield from _file_rows(Path(source.file), source.delimiter)


def _file_rows(path: Path, delimiter: str) -> Iterator[list[str]]:
    try:
        if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
            raise BadInput(f"{path} is not a file of at most {MAX_FILE_BYTES // 10**6:,} MB.")
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield from _csv_rows(file, delimiter)
    except UnicodeDecodeError:
        raise BadInput("the file is not UTF-8. Save it as `CSV UTF-8`.") from None
    except OSError as error:
        raise BadInput(f"{error.strerror}.") from None


def _csv_rows(file: TextIO, delimiter: str) -> Iterator[list[str]]:
    first, skipped = "", -1
    while not first.strip().strip(DELIMITERS) or first.startswith(("sep=", '"sep=')):
        # Excel's `sep=;` names the delimiter.
        delimiter = delimiter or first.partition("sep=")[2][:1].strip('"\r\n')
        first, skipped = file.readline(MAX_HEADER_CHARACTERS), skipped + 1
        if not first:
            raise BadInput("the file is empty.")
    if len(first) == MAX_HEADER_CHARACTERS or "\0" in first:
        raise BadInput("its first line does not name columns. Save it as `CSV UTF-8`.")
    delimiter = delimiter or _delimiter_of(first)
    # Where the names are padded with spaces, so are the values. Elsewhere a space is part of its value.
    padded = any(name != name.strip() for name in first.rstrip("\r\n").split(delimiter))
    reader = csv.reader(itertools.chain([first], file), delimiter=delimiter, skipinitialspace=padded, strict=True)
    try:
        names = [name.strip() for name in next(reader)]
        yield _checked_names([name for name in names if name])
        is_plain = all(names) and not padded
        for row in reader:
            if is_plain and len(row) == len(names) and row[0].strip():
                yield row
            elif any(cell.strip() for cell in row):
                yield _fitted(row, names, padded, reader.line_num + skipped)
    except csv.Error as error:
        raise BadInput(f"line {reader.line_num + skipped}: {error}. Check its quotes.") from None


def _delimiter_of(header: str) -> str:
    outside_quotes = "".join(header.split('"')[::2])
    found = [one for one in DELIMITERS if one in outside_quotes.strip()]
    if len(found) > 1:
        raise BadInput(f"its first line has both {found[0]!r} and {found[1]!r}. Say which is the `delimiter`.")
    return found[0] if found else ","


def _checked_names(names: list[str]) -> list[str]:
    if not 0 < len(names) <= MAX_COLUMNS:
        raise BadInput(f"its first line must name from 1 to {MAX_COLUMNS} columns.")
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise BadInput(f"two columns are named `{repeated}`.")
    return names


def _fitted(row: list[str], names: list[str], padded: bool, line: int) -> list[str]:
    """Without the columns that have no name, which spreadsheets add at either side."""
    named = max(place for place, name in enumerate(names, 1) if name)
    if len(row) < named or any(cell.strip() for cell in row[named:]):
        raise BadInput(f"line {line} has {len(row)} values, and the first line names {named}.")
    return [cell.strip() if padded else cell for cell, name in zip(row, names, strict=False) if name]
