"""An experiment's result on the terminal."""

from collections.abc import Iterator, Mapping

from rich.table import Table
from rich.text import Text

from scalelab.definition.metrics import metric_of
from scalelab.report.console import coloured, console, table
from scalelab.report.wording import amount, claim_cells
from scalelab.results.format import Summary, Trials


def figures_table(arms: Mapping[str, Mapping[str, float]]) -> Table:
    figures = table("", *arms, numeric=range(1, len(arms) + 1))
    for key in dict.fromkeys(key for values in arms.values() for key in values):
        unit = metric_of(key).unit
        if unit != "share" or key == "ok_share" or any(values.get(key) for values in arms.values()):
            figures.add_row(key, *(amount(values[key], unit) if key in values else "-" for values in arms.values()))
    return figures


def result_tables(trials: Trials, summary: Summary) -> Iterator[Text | Table]:
    yield Text(f"\n{summary.experiment}: {summary.title}\n", style="bold")
    if any(summary.arms.values()):
        yield figures_table({arm: {key: one.value for key, one in own.items()} for arm, own in summary.arms.items()})
    if summary.claims and not trials.invalid:
        claims = table("claim", "measured", "95% interval", "theory", "verdict", numeric=range(1, 4))
        for claim, judged in zip(trials.outline.claims, summary.claims, strict=True):
            claims.add_row(*claim_cells(claim, judged), coloured(judged.verdict))
        yield from (Text(), claims)


def print_result(trials: Trials, summary: Summary) -> None:
    console().print(*result_tables(trials, summary))
    for trial in trials.invalid[-1:]:
        console(stderr=True).print(f"Could not measure arm `{trial.arm}`: {trial.invalid}", soft_wrap=True)
