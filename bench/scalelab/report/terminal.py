"""An experiment's result on the terminal."""

from collections.abc import Iterable, Iterator, Mapping

from rich.table import Table
from rich.text import Text

from scalelab.analysis.verdicts import unanswered_arms
from scalelab.definition.metrics import Metric, metric_of
from scalelab.errors import printable
from scalelab.report.console import coloured, console, table
from scalelab.report.requests import HEADINGS, is_in_request_rows, request_rows
from scalelab.report.wording import amount, claim_cells, failure_rows
from scalelab.results.format import Summary, Trials

RequestLines = Mapping[tuple[str, str], str]


def figures_table(arms: Mapping[str, Mapping[str, float]], declared: Mapping[str, Metric] | None = None) -> Table:
    figures = table("", *arms, numeric=range(1, len(arms) + 1))
    for key in dict.fromkeys(key for values in arms.values() for key in values):
        unit = metric_of(key, declared).unit
        if unit != "share" or key == "ok_share" or any(values.get(key) for values in arms.values()):
            figures.add_row(key, *(amount(values[key], unit) if key in values else "-" for values in arms.values()))
    return figures


def failures_table(rows: list[list[str]], lines: RequestLines) -> Table:
    failures = table("arm", "request", "outcome", "status", "count", "of all", numeric=range(3, 6))
    for arm, request, *cells in rows:
        line = lines.get((arm, request))
        failures.add_row(arm, f"{request} ({printable(line[:60])})" if line else request, *cells)
    return failures


def result_tables(trials: Trials, summary: Summary, lines: RequestLines) -> Iterator[Text | Table]:
    yield Text(f"\n{summary.experiment}: {summary.title}\n", style="bold")
    by_request = {arm: rows for arm in summary.arms if (rows := request_rows(trials, summary, arm))}
    if any(summary.arms.values()):
        values = {
            arm: {key: one.value for key, one in own.items() if not (arm in by_request and is_in_request_rows(key))}
            for arm, own in summary.arms.items()
        }
        yield figures_table(values, trials.metadata.metrics)
    for arm, request_cells in by_request.items():
        requests = table(arm if len(summary.arms) > 1 else HEADINGS[0], *HEADINGS[1:], numeric=range(1, 6))
        for name, is_step, cells in request_cells:
            requests.add_row(f"  {name}" if is_step else name, *cells)
        yield from (Text(), requests)
    if failures := failure_rows(trials):
        yield from (Text(), failures_table(failures, lines))
    if summary.claims and (not trials.invalid or any(claim.verdict == "refuted" for claim in summary.claims)):
        claims = table("claim", "measured", "95% interval", "theory", "verdict", numeric=range(1, 4))
        for claim, judged in zip(trials.metadata.claims, summary.claims, strict=True):
            claims.add_row(*claim_cells(claim, judged, trials.metadata), coloured(judged.verdict))
        yield from (Text(), claims)


def print_result(
    trials: Trials, summary: Summary, lines: RequestLines, detail: str = "", examples: Iterable[str] = ()
) -> None:
    """`detail` goes with the reason of the last invalid trial."""
    console().print(*result_tables(trials, summary, lines))
    for example in examples:
        console().print(printable(example), soft_wrap=True)
    problems = [f"{key} is missing: {why}" for trial in trials.trials for key, why in trial.missing.items()]
    problems += [f"Could not measure arm `{arm}`: no request was answered." for arm in unanswered_arms(trials)]
    for trial in trials.invalid[-1:]:
        problems.append(f"Could not measure arm `{trial.arm}`: {trial.invalid}{f': {detail}' if detail else ''}")
    for problem in dict.fromkeys(problems):
        console(stderr=True).print(printable(problem), soft_wrap=True)
