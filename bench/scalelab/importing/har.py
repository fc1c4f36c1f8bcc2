"""A browser's HAR file."""

from collections import Counter
from urllib.parse import unquote_plus, urlencode

import msgspec
from msgspec import Struct, field

from scalelab.definition.url import Url, parse_url
from scalelab.errors import BadInput
from scalelab.importing.recorded import Recorded, Traffic

ASSETS = ("image", "font", "stylesheet", "script", "media", "manifest")


class Pair(Struct, rename="camel"):
    name: str
    value: str = ""
    file_name: str = ""


class PostData(Struct, rename="camel"):
    mime_type: str = ""
    text: str = ""
    params: list[Pair] = []


class Request(Struct, rename="camel"):
    method: str
    url: str
    headers: list[Pair] = []
    cookies: list[Pair] = []
    post_data: PostData | None = None


class Content(Struct, rename="camel"):
    mime_type: str | None = None


class Response(Struct):
    status: int = 0
    content: Content = field(default_factory=Content)


class Entry(Struct):
    request: Request
    response: Response | None = None
    resource_type: str | None = field(default=None, name="_resourceType")


class Log(Struct):
    entries: list[Entry]


class Har(Struct):
    log: Log


def read_har(text: str) -> Traffic:
    try:
        entries = msgspec.json.decode(text, type=Har).log.entries
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadInput(f"not a HAR file: {error}") from None
    traffic, kept = Traffic("a HAR file"), list[tuple[Url, Entry]]()
    for entry in entries:
        is_stream = entry.response and "event-stream" in (entry.response.content.mime_type or "")
        if is_stream or entry.request.url.startswith("ws") or "grpc" in _content_type(entry.request):
            traffic.left_out["WebSocket, gRPC and event streams"] += 1
        elif entry.resource_type in ASSETS:
            traffic.left_out["static files"] += 1
        else:
            try:
                kept.append((parse_url(entry.request.url, ""), entry))
            except BadInput:
                traffic.left_out["requests with no plain HTTP URL"] += 1
    traffic.origin = next((origin for origin, _ in Counter(url.origin for url, _ in kept).most_common(1)), "")
    for url, entry in kept:
        if url.origin != traffic.origin:
            traffic.left_out["requests to other hosts"] += 1
        elif (recorded := _recorded(url, entry)) is None:
            traffic.left_out["requests whose body the file lacks"] += 1
        else:
            traffic.requests[recorded] += 1
    return traffic


def _content_type(request: Request) -> str:
    stated = (one.value for one in request.headers if one.name.lower() == "content-type")
    return next(stated, request.post_data.mime_type if request.post_data else "")


def _recorded(url: Url, entry: Entry) -> Recorded | None:
    request, data, content_type = entry.request, entry.request.post_data or PostData(), _content_type(entry.request)
    headers = {one.name.lower(): (one.name, one.value) for one in request.headers}
    if request.cookies:
        headers["cookie"] = ("Cookie", "; ".join(f"{one.name}={one.value}" for one in request.cookies))
    if content_type:
        headers["content-type"] = ("Content-Type", content_type)
    # A browser gives 0 to a request that got no reply.
    status = (entry.response.status or -1) if entry.response else 0
    recorded = Recorded(request.method.upper(), url.target, status, tuple(headers.values()))
    if content_type.startswith("multipart/"):
        parts = tuple((one.name, "" if one.file_name else one.value, one.file_name) for one in data.params)
        return recorded._replace(parts=parts) if parts else None
    body = data.text or urlencode([(unquote_plus(one.name), unquote_plus(one.value)) for one in data.params])
    had_body = headers.get("content-length", ("", "0"))[1] != "0"
    return None if had_body and not body else recorded._replace(body=body)
