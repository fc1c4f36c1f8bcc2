"""The names in braces that a request may use, and the values that a step may save."""

import difflib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from scalelab.definition.calls import FORM, Between, Call
from scalelab.definition.conversion import check_name
from scalelab.definition.data import Table
from scalelab.errors import BadInput

BUILT_IN = ("key", "n", "uuid")
ENV = "env"
PLACEHOLDER = re.compile(r"\{([A-Za-z_][\w-]*)(?:\.([^{}\"\r\n]{1,200}))?\}")
JSON_STEP = re.compile(r'\.?([^.\[\]]+)|\.?\[(\d+)\]|\.?\["([^"]*)"\]')
CLOSE_ENOUGH = 0.8


class Placeholder(NamedTuple):
    name: str
    # Of a table, or the variable of `env`.
    column: str | None = None


class Source(NamedTuple):
    """Where a saved value is found: keys into JSON, the name of a header or a cookie, or two markers."""

    kind: str
    words: tuple[str, ...]


def found_in(calls: Iterable[Call]) -> list[Placeholder]:
    texts = (text for call in calls for own in call.texts.values() for text in own)
    return list(dict.fromkeys(Placeholder(*found.groups()) for text in texts for found in PLACEHOLDER.finditer(text)))


def split(text: str, known: Collection[str]) -> Iterator[str | Placeholder]:
    """`known` are the names of tables and of saved values. Anything else in braces is text."""
    at = 0
    for found in PLACEHOLDER.finditer(text):
        if found[1] in known or found[1] in BUILT_IN or (found[1] == ENV and found[2]):
            yield from (text[at : found.start()], Placeholder(*found.groups()))
            at = found.end()
    yield text[at:]


def source_of(written: str | Between, where: str = "") -> Source:
    if isinstance(written, Between):
        return Source("between", written.between)
    kind, colon, rest = (part.strip() for part in written.partition(":"))
    if not colon or not rest or kind == "text":
        raise BadInput(
            f'{where}: write "json:auth.token", "header:Location", "cookie:csrftoken", '
            'or { between = ["text before", "text after"] }.'
        )
    check_name(kind, ("json", "header", "cookie"), "source", where)
    if kind != "json":
        return Source(kind, (rest.lower() if kind == "header" else rest,))
    path = re.sub(r"\A\$(?=[.\[]|\Z)", "", rest)
    if JSON_STEP.sub("", path):
        raise BadInput(f"{where}: `{rest}` is not a path into JSON, such as items[0].id.")
    return Source(kind, tuple(map("".join, JSON_STEP.findall(path))))


def check_placeholders(call: Call, saved: Collection[str], tables: Mapping[str, Table], where: str) -> None:
    """`saved` are the values that earlier steps have saved."""
    for key, texts in call.texts.items():
        for found in (found for text in texts for found in PLACEHOLDER.finditer(text)):
            _check(found, call, key, saved, tables, f"{where}.{key}")


def _check(
    found: re.Match[str], call: Call, key: str, saved: Collection[str], tables: Mapping[str, Table], where: str
) -> None:
    name, column = found.groups()
    before, after = found.string[found.start() - 1 : found.start()], found.string[found.end() : found.end() + 1]
    if name in tables:
        columns = tables[name].columns
        if column is None and len(columns) > 1:
            raise BadInput(f"{where}: name a column of `{name}`, as in {{{name}.{columns[0]}}}.")
        check_name(column := tables[name].column(column), columns, f"column of `{name}`", where)
        is_segment = key == "path" and before == "/" and after in "/?" and "?" not in found.string[: found.start()]
        if is_segment and (row := tables[name].no_segment.get(column)):
            raise BadInput(f"{where}: in row {row} of `{name}`, `{column}` is empty or dots, so the path would change.")
    elif name == ENV and column:
        if not re.fullmatch(r"[A-Za-z_]\w*", column):
            raise BadInput(f"{where}: `{column}` is not the name of an environment variable.")
    elif name in saved or name in BUILT_IN:
        if column:
            raise BadInput(f"{where}: {{{name}}} is one value, and has no `{column}`.")
    else:
        own = [*saved, *tables]
        # A body may hold code, such as GraphQL. There a name is refused only where it must be meant as a placeholder.
        is_meant = before == after == '"' or FORM in (call.header("content-type") or "")
        is_meant |= bool(difflib.get_close_matches(name, [*own, "uuid", *[ENV] * bool(column)], 1, CLOSE_ENOUGH))
        is_meant |= bool(re.search(r'"\s*:\s*\Z', found.string[max(0, found.start() - 20) : found.start()]))
        if key not in ("body", "expect_text") or is_meant:
            try:
                check_name(name, [*own, *BUILT_IN, *[ENV] * bool(column)], "placeholder", where)
            except BadInput as error:
                raise BadInput(f"{error} To send braces as they are, set `placeholders = false`.") from None
