"""Single HTTP requests to a local port. Unlike urllib, this never goes through a proxy from the environment."""

import http.client
from collections.abc import Mapping
from contextlib import closing
from typing import NamedTuple
from urllib.parse import quote


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes


def on_the_wire(path: str) -> str:
    """Percent-encode what may not stand in a request line, and leave what is encoded already."""
    return quote(path, safe="/%?&=+:;,@!$'()*[]~")


def request(
    port: int,
    path: str,
    method: str = "GET",
    headers: Mapping[str, str] | None = None,
    body: bytes | None = None,
    timeout_s: float = 10,
) -> Reply:
    """Raises OSError for whatever is not an HTTP reply."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=timeout_s)) as connection:
        try:
            connection.request(method, on_the_wire(path), body, {k: v.encode() for k, v in (headers or {}).items()})
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read())
        except http.client.HTTPException as error:
            raise ConnectionError(f"the reply is not HTTP ({error!r})") from None


def require_ok(port: int, path: str) -> None:
    if not 200 <= (status := request(port, path, timeout_s=1).status) < 300:
        raise ConnectionError(f"GET {path} gives {status}")
