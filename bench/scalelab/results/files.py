"""Result files as bytes: laid out for a readable diff, written atomically, and checked when read."""

import json
import os
from pathlib import Path
from typing import Any

import msgspec

from scalelab.errors import BadInput
from scalelab.results.format import READABLE_VERSIONS, SCHEMA_VERSION, Summary, Trials

TRIALS_SUFFIX = ".trials.json"


class Versioned(msgspec.Struct):
    schema_version: object


def encode_summary(summary: Summary) -> bytes:
    """One claim or figure a line."""

    def lay_out(value: Any, depth: int, indent: str) -> str:
        if not depth or not value or not isinstance(value, dict | list):
            return json.dumps(value, ensure_ascii=False)
        inner = indent + "  "
        if isinstance(value, list):
            return "[\n" + ",\n".join(inner + lay_out(item, 0, inner) for item in value) + f"\n{indent}]"
        depths = {key: 0 if key == "tools" and not indent else depth - 1 for key in value}
        lines = (f"{inner}{lay_out(key, 0, inner)}: {lay_out(value[key], depths[key], inner)}" for key in value)
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"

    return (lay_out(msgspec.to_builtins(summary), 3, "") + "\n").encode()


def encode_indented(result: msgspec.Struct) -> bytes:
    return msgspec.json.format(msgspec.json.encode(result)) + b"\n"


def encode_trials(trials: Trials) -> bytes:
    return msgspec.json.encode(trials) + b"\n"


def check_version(raw: bytes, where: object) -> None:
    version = _parse(raw, Versioned, where).schema_version
    if version not in READABLE_VERSIONS:
        reads = f"this scalelab reads up to {SCHEMA_VERSION}"
        raise BadInput(f"{where}: schema_version is {version!r}, and {reads}. Upgrade it.")


def decode[T](raw: bytes, shape: type[T], where: object) -> T:
    check_version(raw, where)
    result = _parse(raw, shape, where)
    if isinstance(result, Trials):
        claimed = {claim.subject.figure for claim in result.metadata.claims}
        for key in claimed | {key for trial in result.trials for key in trial.figures}:
            try:
                result.metadata.metric(key)
            except KeyError:
                raise BadInput(f"{where}: this scalelab does not know the figure `{key}`. Upgrade it.") from None
    return result


def _parse[T](raw: bytes, shape: type[T], where: object) -> T:
    try:
        return msgspec.json.decode(raw.decode("utf-8-sig"), type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadInput(f"{where}: not a result file: {error}. Restore it from git, or delete it.") from None


def write_atomically(path: Path, content: bytes) -> None:
    draft = path.parent / f".{path.name}.{os.getpid()}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise BadInput(f"Could not write {path}: {error.strerror}") from None
