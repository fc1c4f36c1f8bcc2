"""A request as the bytes that are sent, with fields where they differ from one request to the next."""

import re
from collections.abc import Iterator
from enum import IntEnum

from scalelab.definition.workload import Call
from scalelab.loopback import on_the_wire


class Field(IntEnum):
    """recorder.lua knows these by number."""

    KEY = 1
    NUMBER = 2
    COOKIE = 3
    LENGTH = 4
    SLOT = 5


Pieces = list[bytes | Field]
PLACEHOLDERS = {"{key}": Field.KEY, "{n}": Field.NUMBER}


class Template:
    """`Field.COOKIE` stands for the session's cookies, and `Field.LENGTH` for the length of the filled-in body."""

    def __init__(self, call: Call, port: int, *, session: bool = False) -> None:
        self._call = call
        headers = {name.lower(): (name, value) for name, value in call.headers.items()}
        self.body: Pieces = [call.body_base64] if call.body_base64 else list(self._split(call.body))
        headers.setdefault("host", ("Host", f"127.0.0.1:{port}"))
        if call.body or call.body_base64:
            headers.setdefault(
                "content-type", ("Content-Type", "application/json" if call.body else "application/octet-stream")
            )
        head: Pieces = [f"{call.method.upper()} ".encode(), *self._split(call.path, in_path=True), b" HTTP/1.1\r\n"]
        for name, value in headers.values():
            head += [f"{name}: ".encode(), *self._split(value), b"\r\n"]
        if session:
            # HAProxy would pass on a second Cookie header as it is, and many servers read only one.
            own = headers.get("cookie")
            at = head.index(b"\r\n", head.index(f"{own[0]}: ".encode())) if own else len(head)
            head[at:at] = [Field.COOKIE]
        self._has_cookie_header = "cookie" in headers
        if call.body or call.body_base64 or call.method.upper() not in ("GET", "HEAD"):
            head += [b"Content-Length: ", Field.LENGTH, b"\r\n"]
        self.pieces = _joined([*head, b"X-Slot: ", Field.SLOT, b"\r\n\r\n", *self.body])

    def cookie_field(self, cookies: str) -> bytes:
        if not cookies:
            return b""
        text = f"; {cookies}" if self._has_cookie_header else f"Cookie: {cookies}\r\n"
        return text.encode(errors="surrogateescape")

    def fill(self, key: int, number: int, cookies: str = "") -> bytes:
        """A request that is no part of a load."""
        values = {Field.KEY: b"%d" % key, Field.NUMBER: b"%d" % number, Field.SLOT: b"none"}
        values[Field.COOKIE] = self.cookie_field(cookies)
        values[Field.LENGTH] = b"%d" % sum(len(one if isinstance(one, bytes) else values[one]) for one in self.body)
        return b"".join(piece if isinstance(piece, bytes) else values[piece] for piece in self.pieces)

    def _split(self, text: str, *, in_path: bool = False) -> Iterator[bytes | Field]:
        for part in re.split(r"(\{key\}|\{n\})", text) if self._call.placeholders else [text]:
            if self._call.placeholders and part in PLACEHOLDERS:
                yield PLACEHOLDERS[part]
            else:
                yield (on_the_wire(part) if in_path else part).encode()


def _joined(pieces: Pieces) -> Pieces:
    joined: Pieces = []
    for piece in pieces:
        if joined and isinstance(piece, bytes) and isinstance(joined[-1], bytes):
            joined[-1] += piece
        else:
            joined.append(piece)
    return joined
