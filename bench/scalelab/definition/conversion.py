"""Turn what a user wrote into a typed record, or into a message that names the key."""

import difflib
import functools
import hashlib
import math
import re
import tomllib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from scalelab.errors import BadInput

MAX_FILE_BYTES = 2_000_000
MAX_KEY_PARTS = 32
# tomllib's time and memory grow with the square of a key's parts.
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_LONG_KEY = re.compile(rf"(?:^|[\[{{,])(?:{_KEY_PART}\.){{{MAX_KEY_PARTS}}}", re.MULTILINE)
_type_info: Callable[[type], inspect.Type] = functools.cache(inspect.type_info)


class Record(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Defaults are left out when it is encoded, so a new key changes no experiment's hash."""


def check_name(name: str, known: Collection[str], what: str, where: str = "") -> None:
    if name in known:
        return
    nearest = difflib.get_close_matches(name, known, n=1)
    hint = f"Did you mean `{nearest[0]}`?" if nearest else f"Known: {', '.join(known) or 'none'}."
    raise BadInput(f"{where}{': ' if where else ''}unknown {what} `{name}`. {hint}")


def convert[T](written: object, shape: type[T], where: str = "") -> T:
    _check_keys(written, _type_info(shape), where)
    try:
        # Not strict: 200.0 is a fine integer, and the command line gives numbers as text.
        return msgspec.convert(written, shape, strict=False)
    except msgspec.ValidationError as error:
        cause, _, path = str(error).partition(" - at `")
        key = _join(where, re.sub(r"^(key` in `)?\$\.?|`$", "", path).replace("[...]", ".*"))
        raise BadInput(f"{key}: {cause}" if key else cause) from None


def read_toml[T](path: Path, shape: type[T]) -> T:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
        if len(raw) > MAX_FILE_BYTES:
            raise BadInput(f"the file is over {MAX_FILE_BYTES:,} bytes.")
        text = raw.decode("utf-8-sig")
        if long_key := _LONG_KEY.search(text):
            raise BadInput(f"line {text.count(chr(10), 0, long_key.end()) + 1}: a key has over {MAX_KEY_PARTS} parts.")
        return convert(tomllib.loads(text), shape)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path}: the file is not UTF-8. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path}: not valid TOML: {error}") from None
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


def _join(where: str, key: str) -> str:
    return f"{where}.{key}" if where and key else where or key


def _check_keys(written: Any, shape: inspect.Type, where: str) -> None:
    """msgspec finds these too, but without the nearest valid name."""
    if isinstance(written, float) and not math.isfinite(written):
        raise BadInput(f"{where}: {written} is not a finite number")
    match shape, written:
        case inspect.Metadata(), _:
            _check_keys(written, shape.type, where)
        case inspect.FloatType(), str() if re.fullmatch(r"[+-]?(nan|inf|infinity|\S+e\+?\d{3,})", written.lower()):
            raise BadInput(f"{where}: {written} is not a finite number")
        case inspect.UnionType(), _ if not isinstance(written, str) or inspect.NoneType() in shape.types:
            for member in shape.types:
                _check_keys(written, member, where)
        case inspect.LiteralType(), str():
            check_name(written, [str(value) for value in shape.values], "value", where)
        case inspect.StructType(), dict():
            fields = {field.encode_name: field.type for field in shape.fields}
            for key, value in written.items():
                check_name(key, fields, "key", where)
                _check_keys(value, fields[key], _join(where, key))
        case inspect.DictType(), dict():
            for key, value in written.items():
                _check_keys(value, shape.value_type, _join(where, key))
        case inspect.CollectionType(), list():
            for index, value in enumerate(written):
                _check_keys(value, shape.item_type, f"{where}[{index}]")


def hash_of(value: object) -> str:
    plain = msgspec.to_builtins(value, str_keys=True)
    return hashlib.sha256(msgspec.json.encode(plain, order="sorted")).hexdigest()[:16]
