"""The catalogue's runs so far, as they are stored, and as tables."""

import ast
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from statistics import median

from msgspec import Struct

from scalelab.definition.conversion import hash_of
from scalelab.report.findings import escape_markdown, markdown_table

ROOT = Path(__file__).resolve().parents[2]
FILE = Path("catalogue/runs.json")
RULES = (
    *(f"analysis/{name}.py" for name in ("rule", "sequential", "statistics", "causes", "history")),
    *(f"gate/{name}.py" for name in ("criteria", "claims", "turns")),
)


class Run(Struct, frozen=True, kw_only=True, omit_defaults=True):
    application: str
    case: str
    number: int
    is_innocent: bool = False
    has_neighbour: bool = False
    exit_code: int
    # Until the verdict, without the builds.
    seconds: float
    # None where the case has no request, or no statement or function.
    named_request: bool | None = None
    named_cause: bool | None = None
    # The gate's first lines.
    said: list[str]
    # The versions that differ from the record's, where the catalogue was resumed with newer tools.
    tools: dict[str, str] = {}


class Record(Struct, kw_only=True):
    rules: str
    tools: dict[str, str]
    # By application, the steps of a loop for each placeholder.
    steps: dict[str, dict[str, int]] = {}
    runs: list[Run] = []


def rules() -> str:
    """A hash of the code that judges. Runs under other rules do not count."""
    return hash_of([ast.unparse(ast.parse((ROOT / "bench/scalelab" / name).read_text())) for name in RULES])


def tables(record: Record) -> str:
    regressions, innocent = ([run for run in record.runs if run.is_innocent == wanted] for wanted in (False, True))
    rows = [
        [application, escape_markdown(case), *_caught(list(runs))]
        for (application, case), runs in groupby(sorted(regressions, key=_case_of), _case_of)
    ]
    rows += [["**all**", "", *_caught(regressions)]] if regressions else []
    headings = ("example", "regression", "exit 1", "median", "longest", "request named", "cause in the first three")
    groups = {
        f"{name}{', beside a busy neighbour' * busy}": [
            run for run in innocent if (run.application, run.has_neighbour) == (name, busy)
        ]
        for name in sorted({run.application for run in innocent})
        for busy in (False, True)
    }
    ends = [
        [
            name,
            str(len(runs)),
            *(str(sum(run.exit_code == code for run in runs)) for code in (0, 1, 3, 4)),
            *_times(runs),
        ]
        for name, runs in (groups | {"**all**": innocent}).items()
        if runs
    ]
    innocent_headings = (
        "innocent changes",
        "runs",
        "passed",
        "blocked",
        "invalid",
        "inconclusive",
        "median",
        "longest",
    )
    return f"{markdown_table(headings, rows)}\n\n{markdown_table(innocent_headings, ends)}"


def _case_of(run: Run) -> tuple[str, str]:
    return run.application, run.case


def _caught(runs: Sequence[Run]) -> list[str]:
    named = ([run.named_request for run in runs], [run.named_cause for run in runs])
    return [_count([run.exit_code == 1 for run in runs]), *_times(runs), *map(_count, named)]


def _count(outcomes: Sequence[bool | None]) -> str:
    known = [one for one in outcomes if one is not None]
    return f"{sum(known)} of {len(known)}" if known else ""


def _times(runs: Sequence[Run]) -> list[str]:
    return [f"{summary([run.seconds for run in runs]):.0f} s" for summary in (median, max)]
