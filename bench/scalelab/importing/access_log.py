"""nginx's, Apache's and HAProxy's access logs. Each quotes the request line, and little else is needed of them."""

import re
from collections import Counter
from collections.abc import Iterable

from scalelab.errors import BadInput
from scalelab.importing.recorded import Recorded, Traffic

MAX_LINES = 20_000_000
# nginx and Apache put the status after it. HAProxy puts it after its timers.
REQUEST = re.compile(rb'"([A-Z]{3,7}) (?:https?://[^/ "]*)?(/[^ ]*) HTTP/[\d.]+"(?: (\d{3})\b)?')
HAPROXY_STATUS = re.compile(rb" (?:[+-]?\d+/){4}[+-]?\d+ (-1|\d{3}) ")
ESCAPE = re.compile(rb'\\x([0-9A-Fa-f]{2})|\\(["\\])')


def read_log(lines: Iterable[bytes]) -> Traffic:
    traffic, counts = Traffic("an access log"), Counter[tuple[bytes, bytes, bytes]]()
    for number, line in enumerate(lines):
        if number == MAX_LINES:
            raise BadInput(f"the log has over {MAX_LINES:,} lines. Import a part of it.")
        if found := REQUEST.search(line):
            method, target, status = found.groups()
            if status is None and (timers := HAPROXY_STATUS.search(line)):
                status = timers[1]
            counts[method, target, status] += 1
        elif line.strip():
            traffic.left_out["lines with no HTTP request"] += 1
    while counts:
        (method, target, status), count = counts.popitem()
        if method not in (b"GET", b"HEAD", b"OPTIONS"):
            traffic.left_out["requests that write, since a log has no bodies"] += count
        else:
            target = ESCAPE.sub(_percent, target) if b"\\" in target else target
            traffic.requests[Recorded(method.decode(), target.decode(errors="replace"), int(status or 0))] += count
    return traffic


def _percent(escape: re.Match[bytes]) -> bytes:
    return b"%" + (escape[1] or escape[2].hex().encode())
