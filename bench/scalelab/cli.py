"""The `scalelab` command. Each command imports its work when it is called, so that `--help` and `list` are quick."""

import io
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


@app.command()
def micro(results: Results = RESULTS, testbed: Testbed = None, record: Record = False) -> None:
    """Time each pattern's own code, and the whole request in process, with pyperf."""
    from scalelab.commands.run import RunOptions, measure

    raise typer.Exit(measure([], RunOptions(results, testbed, record=record), micro=True))


@app.command()
def diff(
    old: Annotated[str, Argument(help="A revision or a folder")] = "HEAD",
    new: Annotated[str | None, Argument(help="The same [default: the results folder]")] = None,
    results: Results = RESULTS,
    form: Format = Form.table,
    junit: Junit = None,
) -> None:
    """Show the figures that moved between two sets of results."""
    from scalelab.commands.diff import diff

    raise typer.Exit(diff(old, new, results, form, junit))


@app.command()
def gate(
    base: Annotated[str, Option(metavar="REV", help="Measure against the merge base with this revision")],
    names: Names = None,
    tolerance: Annotated[
        float | None, Option(min=0.1, max=1000, metavar="PERCENT", help="For CPU time, in place of the base's")
    ] = None,
    budget: Annotated[float, Option(min=1, metavar="SECONDS", help="Stop sampling by then")] = 570,
    results: Results = RESULTS,
    form: Format = Form.table,
    junit: Junit = None,
    html: Annotated[Path | None, Option(metavar="FILE", help="Also write a page that shows both sides")] = None,
) -> None:
    """Measure the working tree beside another revision, and fail if it is slower."""
    from scalelab.commands.gate import GateOptions, gate

    raise typer.Exit(gate(base, names or [], GateOptions(tolerance, budget, results, form, junit, html)))


@app.command()
def calibrate(
    names: Names = None,
    full: Annotated[bool, Option("--full", help="Also make real gate runs; run it again to resume")] = False,
    budget: Annotated[float, Option(min=1, metavar="SECONDS", help="Time for recording rounds")] = 780,
    results: Results = RESULTS,
    testbed: Testbed = None,
) -> None:
    """Find how small a slowdown the gate can catch on this machine, and how often it cries wolf."""
    from scalelab.commands.calibrate import calibrate

    calibrate(names or [], full, budget, results, testbed)


@app.command()
def capacity(
    name: Annotated[
        str | None, Argument(metavar="[NAME|FILE]", help="Whose service and requests [default: the lab's slow read]")
    ] = None,
    p99_ms: Annotated[float, Option(min=0.1, max=100_000, metavar="MS", help="Objective: p99 at most this")] = 250,
    ok_percent: Annotated[float, Option(min=1, max=100, metavar="N", help="Objective: this many are ok")] = 99.9,
    replicas: Annotated[str | None, Option(metavar="N,N,...", help="A curve for each of these counts")] = None,
    arm: Annotated[str | None, Option(metavar="NAME", help="[default: the last]")] = None,
    duration: Annotated[float, Option(min=1, max=120, metavar="SECONDS", help="Of each step")] = 4,
    assignments: Assignments = None,
    results: Results = RESULTS,
    testbed: Testbed = None,
) -> None:
    """Find the highest arrival rate that holds an objective."""
    from scalelab.commands.capacity import CapacityOptions, capacity

    options = CapacityOptions(p99_ms, ok_percent / 100, replicas, arm, duration, assignments or [], results, testbed)
    raise typer.Exit(capacity(name, options))


@app.command()
def report(
    results: Results = RESULTS,
    output: Annotated[Path, Option(metavar="FILE")] = Path("report.html"),
    testbed: Annotated[str | None, Option(metavar="NAME", help="Only this testbed's results")] = None,
) -> None:
    """Write the results as one HTML file."""
    from scalelab.commands.report import report

    report(results, output, testbed)


@app.command()
def init(name: Annotated[str, Argument(help="The experiment's name")] = "my-service") -> None:
    """Write a commented experiment file for your own service."""
    from scalelab.commands.explain import write_starter

    write_starter(name)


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
def up(
    port: Annotated[int | None, Option(min=1, max=65535, metavar="N", help="[default: 8080, or a free one]")] = None,
    assignments: Assignments = None,
) -> None:
    """Start the live lab, in the foreground until Ctrl-C."""
    from scalelab.commands.up import up

    up(port, assignments or [])


@app.command()
def load(
    path: Annotated[str, Argument(help="What to ask for; {key} is a product id and {n} a serial")] = "/api/products",
    rate: Annotated[float | None, Option(metavar="N", help="Arrivals a second [default: 100]")] = None,
    users: Annotated[
        int | None, Option(metavar="N", help="Users who each wait for a reply, in place of a rate")
    ] = None,
    think_ms: Annotated[float, Option(metavar="MS", help="Each user's pause between requests")] = 0,
    duration: Annotated[float, Option(metavar="SECONDS")] = 10,
    deadline_ms: Annotated[float, Option(metavar="MS", help="A later reply counts as timed out")] = 2000,
    method: str = "GET",
    header: Annotated[list[str] | None, Option(metavar="'NAME: VALUE'")] = None,
    body: str = "",
    like: Annotated[str | None, Option(metavar="NAME|FILE", help="Send this experiment's mix of requests")] = None,
) -> None:
    """Drive the live lab, and show what came of each request."""
    from scalelab.commands.drive import drive

    pace: dict[str, float] = {"users": users} if users is not None else {"rate_rps": 100}
    pace |= {} if rate is None else {"rate_rps": rate}
    timing = {"think_ms": think_ms, "duration_s": duration, "deadline_ms": deadline_ms}
    raise typer.Exit(drive({**pace, **timing}, {"path": path, "method": method, "body": body}, header or [], like))


@app.command()
def fault(
    action: Annotated[
        str, Argument(help="kill, stop, freeze, thaw, restart, add, flush, slow, fail, hang, flaky, capacity or heal")
    ],
    target: Annotated[
        str, Argument(help="api-N, postgres, redis, catalog, hot_deals, fashion, toys or partner; none heals all")
    ] = "",
    delay_ms: Annotated[float, Option(metavar="MS", help="slow: the added delay")] = 500,
    jitter_ms: Annotated[float, Option(metavar="MS", help="slow: up to this much more, at random")] = 0,
    share: Annotated[float, Option(metavar="0..1", help="slow, fail, flaky: the share of calls affected")] = 1,
    kind: Annotated[list[str] | None, Option(metavar="NAME", help="flaky: only these of the partner's faults")] = None,
    calls: Annotated[int, Option(metavar="N", help="capacity: calls served at once")] = 10,
) -> None:
    """Break or heal a part of the live lab."""
    from scalelab.commands.operate import fault

    details = {"delay_ms": delay_ms, "jitter_ms": jitter_ms, "share": share, "calls": calls}
    fault({"action": action, "target": target, **details, **({"kinds": kind} if kind else {})})


@app.command("set")
def set_settings(assignments: Annotated[list[str] | None, Argument(metavar="KEY=VALUE...")] = None) -> None:
    """Change the live lab's settings while it serves. With none, show them."""
    from scalelab.commands.operate import change_settings

    change_settings(assignments or [])


@app.command()
def logs(
    names: Annotated[list[str] | None, Argument(metavar="PROCESS...", help="[default: all]")] = None,
    lines: Annotated[int, Option("--lines", "-n", min=0, metavar="N")] = 20,
    follow: Annotated[bool, Option("--follow", "-f", help="Keep printing new lines")] = False,
) -> None:
    """Show the end of the live lab's logs."""
    from scalelab.commands.operate import show_logs

    show_logs(names or [], lines, follow)


PASS_THROUGH = {"allow_extra_args": True, "ignore_unknown_options": True}


@app.command(context_settings=PASS_THROUGH)
def psql(context: typer.Context) -> None:
    """Open psql on the live lab's database. Other arguments go to psql."""
    from scalelab.commands.operate import open_psql

    open_psql(context.args)


@app.command(context_settings=PASS_THROUGH)
def redis_cli(context: typer.Context, shard: Annotated[int, Option(min=1, metavar="N")] = 1) -> None:
    """Open redis-cli on the live lab's Redis. Other arguments go to redis-cli."""
    from scalelab.commands.operate import open_redis_cli

    open_redis_cli(shard, context.args)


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
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace", line_buffering=True)
    try:
        app(prog_name="scalelab")
    except ScalelabError as error:
        print(f"scalelab: {error}", file=sys.stderr)
        sys.exit(error.exit)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
