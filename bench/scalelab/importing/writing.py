"""Routes as an experiment file and its data files."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from random import Random
from typing import Any

import tomli_w

from scalelab.definition.workload import MAX_KINDS
from scalelab.importing.credentials import Credentials
from scalelab.importing.recorded import Traffic
from scalelab.importing.routes import VARIABLE, Route

MAX_ROWS = 100_000
PACE = {"rate_rps": 10, "duration_s": 10}


@dataclass
class Written:
    requests: list[dict[str, Any]] = field(default_factory=list)
    # By table, its CSV file's text.
    tables: dict[str, str] = field(default_factory=dict)
    imported: int = 0


def describe(routes: list[Route], traffic: Traffic, credentials: Credentials) -> Written:
    written, names = Written(), Counter[str]()
    for route in routes:
        example, count = route.example, route.rows.total()
        if len(written.requests) == MAX_KINDS:
            traffic.left_out[f"requests of routes rarer than the first {MAX_KINDS}"] += count
            continue
        if (body := credentials.body(example)) is None:
            traffic.left_out["requests whose body is neither JSON nor a form, and could hide a credential"] += count
            continue
        stem = "-".join([example.method, *(route.words[-4:] or ["root"])]).lower()[:50]
        stem += "-id" if VARIABLE in route.segments[-2:] and route.segments[-1] in (VARIABLE, "") else ""
        names[stem] += 1
        name = stem if names[stem] == 1 else f"{stem}_{names[stem]}"
        # With no If-None-Match, what was a 304 will be a 200.
        statuses = sorted({200 if status == 304 else status for status in route.statuses})
        request = {"name": name, "weight": count, "method": example.method, "path": route.path(name)}
        request |= {"expect_status": statuses} if any(status >= 300 for status in statuses) else {}
        written.requests.append(request | {"headers": credentials.headers(example)} | body)
        written.imported += count
        if route.columns:
            written.tables[name] = _csv(route)
        if route.has_other_bodies:
            traffic.notes.append(f"`{name}` had several bodies, and sends the first.")
        for file in (file for _, _, file in example.parts if file):
            traffic.notes.append(f"`{name}` uploads {file}. Put that file beside the experiment.")
    return written


def _csv(route: Route) -> str:
    """A row comes as often as it was asked for, so that what was popular still is."""
    rows, counts = list(route.rows), list(route.rows.values())
    sample = Random(0).sample(rows, min(MAX_ROWS, sum(counts)), counts=counts)
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writerows([route.columns.values(), *map(route.decoded, sample)])
    return text.getvalue()


def experiment_text(name: str, origin: str, kind: str, written: Written, variables: dict[str, str]) -> str:
    requests = written.requests
    common = {k: v for k, v in requests[0]["headers"].items() if all(one["headers"].get(k) == v for one in requests)}
    lines = [f"# Imported from {kind}. Set the rate, then run it with: scalelab run"]
    lines += [
        f"# It needs {variable} in the environment: {' '.join(meaning.split())}."
        for variable, meaning in variables.items()
    ]
    lines += ["", "[service]", *_keys({"url": origin})]
    for table in written.tables:
        lines += ["", f"[data.{table}]", *_keys({"file": f"{name}/{table}.csv", "draw": "random"})]
    lines += ["", "[load]", *_keys({**PACE, "headers": common})]
    for request in requests:
        own = {key: value for key, value in request["headers"].items() if key not in common}
        lines += ["", "[[load.requests]]", *_keys(request | {"headers": own})]
    return "\n".join(lines) + "\n"


def _keys(values: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """One line each, with dotted keys for the tables within."""
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _keys(value, f"{prefix}{tomli_w.dumps({key: 0}).rpartition(' = ')[0]}.")
        elif (key, value, prefix) != ("method", "GET", ""):
            yield prefix + re.sub(r",?\n\]", "]", tomli_w.dumps({key: value}).strip()).replace("[\n    ", "[").replace(
                "\n    ", " "
            )
