"""The `scalelab` command. Each command imports its work when it is called, so that `--help` and `list` are quick."""

import os
import signal
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from scalelab.errors import ScalelabError

INTERRUPTED = 130

app = typer.Typer(
    help="A benchmark harness and scalability lab. Start with: scalelab run baseline",
    epilog="Exit codes: 0 passed, 1 refuted or regressed, 2 bad input, 3 could not measure, 4 inconclusive.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


class Form(StrEnum):
    table = "table"
    markdown = "markdown"
    json = "json"


RESULTS = Path("results")
Names = Annotated[list[str] | None, Argument(metavar="NAME|FILE...", help="Experiments, by name or by file")]
Results = Annotated[Path, Option(metavar="DIR", help="The results folder")]
Testbed = Annotated[str | None, Option(metavar="NAME", help="File the results under this name, not the machine's")]
Record = Annotated[bool, Option("--record", help="Replace the reviewed results even if nothing moved")]
Quick = Annotated[bool, Option("--quick", help="One short round; judge only claims that do not depend on timing")]
Assignments = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting")]
Junit = Annotated[Path | None, Option(metavar="FILE", help="Also write the verdicts as JUnit XML")]
Format = Annotated[Form, Option("--format", help="How to print the verdicts")]


@app.command()
def run(
    names: Names = None,
    everything: Annotated[bool, Option("--all", help="Every experiment, and the microbenchmarks")] = False,
    quick: Quick = False,
    results: Results = RESULTS,
    testbed: Testbed = None,
    record: Record = False,
    assignments: Assignments = None,
    watch: Annotated[bool, Option("--watch", help="Keep Prometheus and Grafana running meanwhile")] = False,
    shard: Annotated[str | None, Option(metavar="I/N", help="Run only part I of N equal parts")] = None,
    junit: Junit = None,
) -> None:
    """Run experiments, judge their claims and save the results."""
    from scalelab.commands.run import RunOptions, run

    options = RunOptions(results, testbed, quick, record, tuple(assignments or ()), watch, junit)
    raise typer.Exit(run(names or [], everything, shard, options))


@app.command("list")
def list_experiments() -> None:
    """List the experiments."""
    from scalelab.commands.explain import list_experiments

    list_experiments()


@app.command()
def show(name: Annotated[str, Argument(metavar="NAME|FILE")]) -> None:
    """Explain an experiment: its question, arms, faults and claims."""
    from scalelab.commands.explain import show

    show(name)


@app.command()
def doctor() -> None:
    """Show tools, versions and sources of noise on this machine."""
    from scalelab.commands.doctor import doctor

    raise typer.Exit(doctor())


def main() -> None:
    # Every way of asking us to stop unwinds as Ctrl-C does. A shell starts background jobs with SIGINT ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    # The harness does no linear algebra, and OpenBLAS's idle threads would spin beside the benchmark.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        app(prog_name="scalelab")
    except ScalelabError as error:
        print(f"scalelab: {error}", file=sys.stderr)
        sys.exit(error.exit)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
