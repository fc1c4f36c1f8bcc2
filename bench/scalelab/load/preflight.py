"""Before the load: open the sessions, and walk each flow once, to check that every step gets the reply that it should.

The recorder does both, so they send exactly what the load will.
"""

import re
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import numpy as np
import psutil

from scalelab.analysis.history import NO_SESSION_STATE, NO_TEXT
from scalelab.definition.calls import as_text
from scalelab.definition.workload import Load, Step
from scalelab.errors import WrongReply
from scalelab.hosts.workspace import Workspace
from scalelab.load import log
from scalelab.load.content import decoded
from scalelab.load.environment import masked
from scalelab.load.generator import Generator, Needs
from scalelab.load.plan import Plan, Unused, checking_plan, opening_plan
from scalelab.load.values import read_value
from scalelab.load.wrk import Destination

MAX_REPLY_MB = 256
SHOWN_CHARACTERS = 1200
# What the harness adds to an exchange.
OWN_HEADERS = ("x-slot", "x-replica")


@dataclass(frozen=True)
class Failure:
    # Among the walk's arrivals, and among the steps of its plan.
    arrival: int
    kind: int
    what: str
    # For the terminal alone.
    detail: str
    had_reply: bool


@dataclass(frozen=True)
class Preflight:
    workspace: Workspace
    load: Load
    to: Destination
    needs: Needs
    unused: Unused
    # For each reply. A cold service may take far longer than the load's deadline.
    patience_s: float

    def open_sessions(self) -> None:
        if not (sessions := self.load.sessions):
            return
        if failure := self._walk(lambda: opening_plan(self.load, self.unused)):
            step = sessions.flow.steps[failure.kind]
            which = f"step {f'`{step.name}`' if step.name else failure.kind + 1} of the steps that open a session"
            whose = f", for session {failure.arrival + 1}," if failure.arrival else ""
            subject = which if sessions.steps else "the request that opens a session"
            raise WrongReply(f"before the load, {subject}{whose} {failure.what}", failure.detail)

    def check_replies(self, replicas: int, check: Callable[[Step, bytes], None]) -> None:
        load, flows = self.load, self.load.all_flows
        # A session may be known to one replica alone, so its flows get several tries.
        tries = [8 * replicas if flow.session and replicas > 1 else 1 for flow in flows]
        # The first takes 0, so that a load of one kind of request counts from 1. A running service may have seen it.
        places, zero = list(range(len(flows))), [] if self.to.host else [0]

        def plan() -> Plan:
            # A `{uuid}` comes from the number, so no two flows share one.
            numbers = [self._number(zero) if flows[place].uses("{n}") else -1 - place for place in places]
            return checking_plan(load, places, numbers, self.unused)

        while failure := self._walk(plan, check):
            del places[: failure.arrival]
            tries[places[0]] -= 1
            if not (tries[places[0]] and failure.had_reply):
                flow = next((name for name, kinds in load.flow_kinds.items() if failure.kind in kinds), None)
                name = load.names[failure.kind]
                subject = f"step `{name}` of flow `{flow}`" if flow else f"the request `{name}`"
                raise WrongReply(f"before the load, {subject} {failure.what}", failure.detail)

    def _number(self, spare: list[int]) -> int:
        if spare:
            return spare.pop()
        self.unused.number += 1
        return self.unused.number - 1

    def _walk(
        self, make_plan: Callable[[], Plan], check: Callable[[Step, bytes], None] | None = None
    ) -> Failure | None:
        plan = make_plan()
        steps = [step for flow in plan.flows for step in flow.steps]
        with Generator(self.workspace, plan, self.to, self.needs, keep_bodies=bool(check)) as generator:
            no_reply = self._wait(generator, max(pause_s for flow in plan.flows for pause_s in flow.pauses_s))
            events = generator.events()
            if (events["kind"] == log.INTERIM).any() and not self.needs.relay:
                self.needs.relay = True
                return self._walk(make_plan, check)
            slots = log.slots_of(plan, events)

            def failure(slot: int, what: str, detail: str, *, had_reply: bool = True) -> Failure:
                arrival, kind = int(slots.arrival[slot]), int(slots.kind[slot])
                return Failure(arrival, kind, what, detail or steps[kind].line, had_reply)

            if (generator.folder / "failure").exists():
                with (generator.folder / "failure").open("rb") as file:
                    exchange = read_value(file)
                causes = events["value"][(events["kind"] == log.CAUSE) & (events["slot"] == exchange[b"slot"])]
                step = steps[slots.kind[exchange[b"slot"]]]
                what = _in_words(step, exchange[b"status"], causes)
                return failure(exchange[b"slot"], what, _sought(step, causes) + self._shown(exchange))
            sent = events["slot"][events["kind"] == log.SENT]
            for slot in np.setdiff1d(sent, log.replies_in(events)["slot"]):
                return failure(slot, no_reply or "got no whole reply", "", had_reply=False)
            bodies, wrong = log.read_bodies(generator.folder / "bodies", plan, slots, keep=True)
        for slot in wrong:
            return failure(slot, "got a reply without its expect_text", self._excerpt(bodies[slot]))
        for slot, body in bodies.items() if check else ():
            assert check
            check(steps[slots.kind[slot]], body)
        return None

    def _wait(self, generator: Generator, longest_pause_s: float) -> str | None:
        """Why it gave up, if it did."""
        events, progress_at = 0, time.monotonic()
        while generator.wrk.exit_code is None:
            if generator.event_count > events:
                events, progress_at = generator.event_count, time.monotonic()
            if time.monotonic() - progress_at > self.patience_s + longest_pause_s:
                generator.wrk.stop(timeout_s=15, number=signal.SIGKILL)
                return f"got no whole reply in {self.patience_s:.0f} s"
            with suppress(psutil.Error):
                if time.monotonic() - progress_at > 0.1 and _is_flooded(psutil.Process(generator.wrk.pid)):
                    generator.wrk.stop(timeout_s=15, number=signal.SIGKILL)
                    return f"got no whole reply: it goes on past {MAX_REPLY_MB} MB"
            time.sleep(0.003)
        generator.check()
        return None

    def _shown(self, exchange: dict[bytes, Any]) -> str:
        head, _, body = exchange[b"request"].partition(b"\r\n\r\n")
        headers, status = exchange[b"headers"], exchange[b"status"]
        phrase = next((one.phrase for one in HTTPStatus if one == status), "")
        reply_head = [f"{status} {phrase}".encode()]
        reply_head += sorted(
            re.sub(rb"^x-(set-cookie)-\d+", rb"\1", name) + b": " + value for name, value in headers.items()
        )
        reply_body = decoded(exchange[b"body"], headers.get(b"content-encoding", b"").decode("latin-1"))
        request, reply = self._lines(head.split(b"\r\n"), body), self._lines(reply_head, reply_body)
        return "\n".join(["", *(f"  > {line}" for line in request), *(f"  < {line}" for line in reply)])

    def _lines(self, head: Sequence[bytes], body: bytes) -> list[str]:
        lines = [self._excerpt(line) for line in head if not line.lower().decode("latin-1").startswith(OWN_HEADERS)]
        return [*lines, "", self._excerpt(body)] if body else lines

    def _excerpt(self, content: bytes) -> str:
        text = masked(content[:1_000_000], self.to.secrets).decode(errors="replace")
        text = " ".join(re.sub(r"<(style|script)\b[^<]*</\1>", "", text).split())
        return text if len(text) <= SHOWN_CHARACTERS else f"{text[:SHOWN_CHARACTERS]}... ({len(content):,} bytes)"


def _is_flooded(wrk: psutil.Process) -> bool:
    return wrk.memory_info().rss > 2 * MAX_REPLY_MB * 10**6


def _in_words(step: Step, status: int, causes: np.ndarray) -> str:
    if not len(causes):
        return f"got the unexpected status {status}"
    if causes[0] == NO_SESSION_STATE:
        return "set no cookie and saved no value"
    if causes[0] == NO_TEXT:
        return "got a reply without its expect_text"
    return f"got a reply with no value for `{list(step.save)[causes[0] - 1]}`"


def _sought(step: Step, causes: np.ndarray) -> str:
    if not len(causes):
        return f"expect_status is {as_text(step.expect_status) if step.expect_status else 'any 2xx'}"
    if causes[0] == NO_SESSION_STATE:
        return "a session is its cookies and what its steps `save`"
    if causes[0] == NO_TEXT:
        return f"it is without {step.expect_text!r}"
    return f"it was looked for at {as_text(list(step.save.values())[causes[0] - 1])}"
