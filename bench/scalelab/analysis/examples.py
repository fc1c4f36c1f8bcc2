"""One case of a broken invariant: which requests, when, and what each was told."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from scalelab.analysis.evidence import Evidence
from scalelab.analysis.figures import View, view_of
from scalelab.analysis.history import OK, Window
from scalelab.definition.metrics import OUTCOMES, Figure, metric_of
from scalelab.definition.workload import Step, fill
from scalelab.plugin import lab

MAX_REQUESTS_SHOWN = 6
MAX_TEXT = 160


class Example(NamedTuple):
    text: str
    slots: Sequence[int]


def example_of(evidence: Evidence, figure: Figure, phases: dict[str, Window]) -> list[str]:
    """As lines for the terminal, which alone may show a request or a reply."""
    view, metric = view_of(evidence, figure, phases), metric_of(figure.metric, evidence.declared)
    if metric.source == "own":
        example: Example | None = _of_own_metric(view)
    elif metric.is_outcome_share:
        bad = view.due & (view.evidence.history.outcome != OK)
        example = Example("the first requests that were not ok", np.flatnonzero(bad).tolist()) if bad.any() else None
    else:
        find = lab().checkers().EXAMPLES.get(metric.name)
        example = find(view) if find else None
    if example is None:
        return []
    faults = [f"  at {at_s:.3f} s: fault: {text}" for at_s, text in evidence.faults]
    return [
        example.text,
        *(line for slot in example.slots[:MAX_REQUESTS_SHOWN] for line in _lines(view.evidence, slot)),
        *faults,
    ]


def _mix(evidence: Evidence) -> Sequence[Step]:
    return evidence.load.mix


def sent(evidence: Evidence, slot: int) -> tuple[str, str, str]:
    """The request line, the headers' values and the body. Placeholders but `{key}` and `{n}` stay as written."""
    history = evidence.history
    request = evidence.derived(_mix)[history.kind[slot]]
    texts = (request.line, " ".join(request.headers.values()), request.body)
    key, number = int(history.key[slot]), int(history.number[slot])
    line, headers, body = (fill(text, key, number) if request.placeholders else text for text in texts)
    return line, headers, body


def _of_own_metric(view: View) -> Example:
    evidence, name = view.evidence, view.figure.metric
    if not (case := evidence.final_state.get(f"example:{name}")):
        return Example(f"give [metrics.{name}] an `example` that yields one case's id, to see its requests", [])
    case = case.splitlines()[0][:MAX_TEXT]
    whole_word = re.compile(rf"(?<![\w.-]){re.escape(case)}(?![\w-])")

    def mentions(slot: int) -> bool:
        reply = evidence.history.bodies.get(slot, b"").decode(errors="replace")
        return any(case in text and whole_word.search(text) for text in (*sent(evidence, slot), reply))

    slots = filter(mentions, np.flatnonzero(~np.isnan(evidence.history.sent_s)).tolist())
    found = [slot for _, slot in zip(range(MAX_REQUESTS_SHOWN), slots, strict=False)]
    return Example(f"`{case}`" + ("" if found else ", which no request or reply of the load mentions"), found)


def _lines(evidence: Evidence, slot: int) -> Iterator[str]:
    history, (line, _, body) = evidence.history, sent(evidence, slot)
    yield f"  at {history.due_s[slot]:.3f} s: {line} {' '.join(body[:MAX_TEXT].split())}".rstrip()
    outcome = OUTCOMES[history.outcome[slot]].replace("_", " ")
    if np.isnan(history.done_s[slot]):
        yield f"    got no reply ({outcome})"
    else:
        reply = " ".join(history.bodies.get(slot, b"")[:MAX_TEXT].decode(errors="replace").split())
        yield f"    at {history.done_s[slot]:.3f} s it was told {history.status[slot]} ({outcome}) {reply}".rstrip()
