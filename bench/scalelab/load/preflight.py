"""Before the load: open the sessions, and check that each kind of request gets the reply that it should.

`ports` is HAProxy's port, and then a replica's own.
"""

from collections.abc import Sequence

import msgspec

from scalelab import loopback
from scalelab.definition.workload import Call, Load
from scalelab.errors import CannotMeasure, WrongReply
from scalelab.load.plan import spell_out

CATALOG = [
    {"id": i, "name": f"Product {i}", "description": f"Description for product {i}", "price": round(9.99 + i, 2)}
    for i in range(1, 51)
]


def _check_catalog(body: bytes) -> None:
    try:
        right = msgspec.json.decode(body) == CATALOG
    except msgspec.DecodeError:
        right = False
    if not right:
        raise WrongReply(f"GET /api/products does not give the 50 products, but {body[:200]!r}")


def open_sessions(ports: Sequence[int], load: Load) -> list[str]:
    """One Cookie header a session."""
    cookies = []
    for number in range(1, load.sessions.count + 1) if load.sessions else ():
        assert load.sessions
        given = _call(ports, load.sessions, number=number).headers.get_all("Set-Cookie")
        if not given:
            raise CannotMeasure(f"{load.sessions.method} {load.sessions.path} set no cookie, so it opens no session.")
        cookies.append("; ".join(cookie.partition(";")[0] for cookie in given))
    return cookies


def check_replies(ports: Sequence[int], load: Load, cookies: list[str], replicas: int, *, shop: bool) -> None:
    for request in load.mix:
        # A session may be known to one replica alone.
        for tries_left in reversed(range(8 * replicas if request.session else 1)):
            try:
                _call(ports, request, cookie=cookies[0] if request.session else "", shop=shop)
                break
            except CannotMeasure:
                if not tries_left:
                    raise


def _call(ports: Sequence[int], call: Call, number: int = 0, cookie: str = "", shop: bool = False) -> loopback.Reply:
    path, headers, body = spell_out(call, max(1, number), number, cookie)
    what = f"Before the load, {call.method.upper()} {path}"
    try:
        for port in ports:
            reply = loopback.request(port, path, call.method.upper(), headers, body or None, timeout_s=610)
            # HAProxy holds even a cold first request to the load's deadline. A replica's own port does not.
            if reply.status != 504 or "X-Replica" in reply.headers:
                break
    except OSError as error:
        raise CannotMeasure(f"{what} got no reply: {error}") from None
    if reply.status not in call.expected_statuses:
        raise WrongReply(f"{what} gave the unexpected status {reply.status}: {reply.body[:200]!r}")
    if shop and (call.method.upper(), path, reply.status) == ("GET", "/api/products", 200):
        _check_catalog(reply.body)
    if call.expect_text.encode() not in reply.body:
        raise WrongReply(f"{what} gave a reply without {call.expect_text!r}: {reply.body[:200]!r}")
    return reply
