"""A request as the bytes that are sent, with a field for each placeholder, and how that field's value is escaped."""

import re
import secrets
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple
from urllib.parse import quote

from scalelab.definition.calls import FORM, Call, Upload, as_text
from scalelab.definition.placeholders import Placeholder, split
from scalelab.loopback import on_the_wire

# The functions of lua/escapes.lua.
Escape = Literal[
    "none", "segment", "target", "query", "header", "cookie", "filename", "xml", "json_string", "json_value"
]


class Field(NamedTuple):
    placeholder: Placeholder
    escape: Escape


Pieces = list[bytes | Field]


class Template:
    """`headers` runs from the end of the path to the end of the last header's value. A Cookie header is that one."""

    def __init__(self, call: Call, known: Collection[str], host: str) -> None:
        """`known` are the names of the tables and of the values that have been saved."""
        self._call, self._known = call, known
        self.method = f"{call.method.upper()} ".encode()
        self.path = _joined(self._path())
        content_type, body = self._body()
        self.body = _joined(body)
        self.expect_text = _joined(self._escaped(call.expect_text, "none"))
        self.has_length = bool(self.body) or call.method.upper() not in ("GET", "HEAD")
        self.has_cookies = call.header("cookie") is not None
        headers = {name.lower(): (name, value) for name, value in call.headers.items()}
        headers.setdefault("host", ("Host", host))
        if self.body:
            headers.setdefault("content-type", ("Content-Type", content_type))
        in_order = sorted(headers.values(), key=lambda header: header[0].lower() == "cookie")
        self.headers = _joined(iter([b" HTTP/1.1", *(piece for one in in_order for piece in self._header(*one))]))

    def _split(self, text: str) -> Iterator[str | Placeholder]:
        return split(text, self._known) if self._call.placeholders else iter([text])

    def _escaped(self, text: str, escape: Escape) -> Iterator[bytes | Field]:
        return (one.encode() if isinstance(one, str) else Field(one, escape) for one in self._split(text))

    def _path(self) -> Iterator[bytes | Field]:
        escape: Escape = "target"
        for part in self._split(self._call.path):
            if isinstance(part, str):
                yield on_the_wire(part).encode()
                escape = "query" if "?" in part else "segment" if part and escape == "target" else escape
            else:
                yield Field(part, escape)
                escape = "segment" if escape == "target" else escape

    def _header(self, name: str, value: str) -> Iterator[bytes | Field]:
        yield f"\r\n{name}: ".encode()
        # A value that is the whole header may hold several cookies.
        is_one_cookie = name.lower() == "cookie" and "=" in value
        yield from self._escaped(value, "cookie" if is_one_cookie else "header")

    def _body(self) -> tuple[str, Iterator[bytes | Field]]:
        call = self._call
        if call.body_base64:
            return "application/octet-stream", iter([call.body_base64])
        if call.form:
            return FORM, self._form()
        if call.multipart:
            # No value can hold a boundary that was chosen at random after it.
            boundary = f"scalelab{secrets.token_hex(16)}"
            return f"multipart/form-data; boundary={boundary}", self._multipart(boundary)
        content_type = (call.header("content-type") or "application/json").lower()
        if "json" in content_type or "graphql" in content_type:
            return content_type, self._json()
        escape: Escape = "query" if FORM in content_type else "xml" if re.search("xml|html", content_type) else "none"
        return content_type, self._escaped(call.body, escape)

    def _json(self) -> Iterator[bytes | Field]:
        quotes = 0
        for part in self._split(self._call.body):
            if isinstance(part, str):
                quotes += re.findall(r'\\.|"', part, re.DOTALL).count('"')
                yield part.encode()
            else:
                yield Field(part, "json_string" if quotes % 2 else "json_value")

    def _form(self) -> Iterator[bytes | Field]:
        for place, (name, value) in enumerate(self._call.form_fields):
            yield f"{'&' if place else ''}{quote(name, safe='')}=".encode()
            for part in self._split(value):
                yield quote(part, safe="").encode() if isinstance(part, str) else Field(part, "query")

    def _multipart(self, boundary: str) -> Iterator[bytes | Field]:
        for name, part in self._call.multipart.items():
            yield f'--{boundary}\r\nContent-Disposition: form-data; name="{_in_quotes(name)}"'.encode()
            if isinstance(part, Upload):
                yield b'; filename="'
                yield from self._escaped(_in_quotes(part.filename), "filename")
                yield f'"\r\nContent-Type: {part.content_type}\r\n\r\n'.encode() + part.base64
            else:
                yield from (b"\r\n\r\n", *self._escaped(as_text(part), "none"))
            yield b"\r\n"
        yield f"--{boundary}--\r\n".encode()


def _in_quotes(name: str) -> str:
    return re.sub(r'["\r\n]', lambda found: quote(found[0]), name)


def _joined(pieces: Iterator[bytes | Field]) -> Pieces:
    joined: Pieces = []
    for piece in filter(None, pieces):
        if joined and isinstance(piece, bytes) and isinstance(joined[-1], bytes):
            joined[-1] += piece
        else:
            joined.append(piece)
    return joined
