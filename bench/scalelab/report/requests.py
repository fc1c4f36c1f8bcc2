"""Each named request, step and flow of an arm, as a row of a table."""

from collections import Counter
from typing import NamedTuple

from scalelab.definition.metrics import BY_REQUEST, OUTCOMES, Figure, figure_of
from scalelab.report.wording import amount
from scalelab.results.format import Summary, Trials

HEADINGS = ("request", "count", "p50", "p95", "p99", "ok", "outcomes", "status codes")


class RequestRow(NamedTuple):
    name: str
    is_step: bool
    cells: list[str]


def request_rows(trials: Trials, summary: Summary, arm: str) -> list[RequestRow]:
    """Counts are of all valid trials together."""
    valid, figures, rows = trials.valid(arm), summary.arms[arm], []
    names = {name: counts.flow for trial in valid for name, counts in trial.requests.items()}
    for name, flow in names.items():
        keys = [Figure(metric, request=name).key for metric in BY_REQUEST]
        if len(names) == 1 and keys[-1] not in figures:
            keys = list(BY_REQUEST)
        outcomes, statuses = Counter[str](), Counter[int]()
        for counts in (trial.requests[name] for trial in valid if name in trial.requests):
            outcomes.update(counts.outcomes)
            statuses.update(counts.statuses)
        cells = [
            f"{outcomes.total():,}",
            *(amount(figures[key].value, trials.metadata.metric(key).unit) if key in figures else "-" for key in keys),
            ", ".join(f"{outcomes[one]:,} {one.replace('_', ' ')}" for one in OUTCOMES if outcomes[one]),
            ", ".join(f"{status}: {count:,}" for status, count in sorted(statuses.items())),
        ]
        rows.append(RequestRow(name, bool(flow), cells))
    return rows


def is_in_request_rows(key: str) -> bool:
    figure = figure_of(key)
    return figure.request is not None and figure.phase is None and figure.metric in BY_REQUEST
