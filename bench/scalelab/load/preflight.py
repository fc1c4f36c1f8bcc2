"""Before the load: open the sessions, and check that each kind of request gets the reply that it should."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from scalelab import loopback
from scalelab.definition.workload import Call, Load, Request
from scalelab.errors import WrongReply
from scalelab.load.content import decoded
from scalelab.load.cookies import Jar, header_for, jar_of
from scalelab.load.template import Template


class Preflight:
    """`ports` is HAProxy's port, and then a replica's own. A cold service has `patience_s` for each reply."""

    def __init__(self, ports: Sequence[int], load: Load, patience_s: float) -> None:
        self._ports, self._load, self._patience_s = ports, load, patience_s
        # The first value of `{n}` that is still unused.
        self.next_number = 1
        self.jars: list[Jar] = []
        self.saw_interim_reply = False

    def open_sessions(self) -> None:
        sessions = self._load.sessions
        for key in range(1, sessions.count + 1) if sessions else ():
            assert sessions
            reply = self._call(sessions, "that opens a session", self._numbers(sessions), key)
            self.jars.append(jar_of(reply.headers.get_all("Set-Cookie", [])))
            if not self.jars[-1]:
                raise WrongReply("the request that opens a session set no cookie", sessions.line)

    def check_replies(self, replicas: int, check: Callable[[Request, loopback.Reply], None]) -> None:
        # The first takes 0, so that a load of one kind of request counts from 1.
        zero = iter([0])
        for request, name in zip(self._load.mix, self._load.names, strict=True):
            numbers = itertools.chain(zero, self._numbers(request)) if request.uses("{n}") else itertools.repeat(0)
            reply = self._check(request, name, numbers, tries=8 * replicas if request.session else 1)
            check(request, reply)

    def _check(self, request: Request, name: str, numbers: Iterator[int], tries: int) -> loopback.Reply:
        """A session may be known to one replica alone, so its request gets several tries."""
        cookies = header_for(self.jars[0], request.path) if request.session else ""
        try:
            return self._call(request, f"`{name}`", numbers, 1, cookies)
        except WrongReply as error:
            if tries == 1 or isinstance(error.__context__, OSError):
                raise
        return self._check(request, name, numbers, tries - 1)

    def _numbers(self, call: Call) -> Iterator[int]:
        while True:
            number = self.next_number
            self.next_number += call.uses("{n}")
            yield number

    def _call(self, call: Call, name: str, numbers: Iterator[int], key: int, cookies: str = "") -> loopback.Reply:
        what = f"before the load, the request {name}"
        try:
            for port in self._ports:
                message = Template(call, port, session=bool(cookies)).fill(key, next(numbers), cookies)
                reply = loopback.exchange(port, message, self._patience_s)
                # HAProxy holds even a cold first request to the load's deadline. A replica's own port does not.
                if reply.status != 504 or "X-Replica" in reply.headers:
                    break
        except TimeoutError:
            raise WrongReply(f"{what} got no whole reply in {self._patience_s:.0f} s", call.line) from None
        except OSError as error:
            raise WrongReply(f"{what} got no whole reply", f"{call.line}: {error}") from None
        self.saw_interim_reply |= reply.had_interim
        if reply.status not in call.expected_statuses:
            raise WrongReply(f"{what} got the unexpected status {reply.status}", f"{call.line}: {reply.body[:200]!r}")
        if call.expect_text:
            body = decoded(reply.body, reply.headers.get("Content-Encoding", ""))
            if call.expect_text.encode() not in body:
                detail = f"{call.line} gave a reply without {call.expect_text!r}: {body[:200]!r}"
                raise WrongReply(f"{what} got a reply without its expect_text", detail)
        return reply
