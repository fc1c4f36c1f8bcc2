"""Nested values in the form that lua/storage.lua reads and writes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO


def encoded(value: object) -> Iterator[bytes]:
    """A list becomes a table that counts from 1. A member that is None is left out."""
    if isinstance(value, bool):
        yield b"b%d\n" % value
    elif isinstance(value, int | float):
        yield f"n{value}\n".encode()
    elif isinstance(value, str | bytes):
        raw = value.encode(errors="surrogateescape") if isinstance(value, str) else value
        yield from (b"s%d\n" % len(raw), raw)
    else:
        assert isinstance(value, Mapping | Sequence)
        pairs = value.items() if isinstance(value, Mapping) else enumerate(value, 1)
        members = [pair for pair in pairs if pair[1] is not None]
        yield b"t%d\n" % len(members)
        for key, member in members:
            yield from encoded(key)
            yield from encoded(member)


def read_value(file: BinaryIO) -> Any:
    line = file.readline()
    tag, number = line[:1], int(line[1:])
    if tag == b"t":
        return {read_value(file): read_value(file) for _ in range(number)}
    return file.read(number) if tag == b"s" else number
