"""Run what is left of the catalogue. Words, if any are given, choose the runs whose names hold them all."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec
from scripts.catalogue.cases import INNOCENT_RUNS, OVERALL_STEPS, REQUEST_STEPS, RUNS, Application, Case
from scripts.catalogue.in_django import DJANGO
from scripts.catalogue.in_node import NODE
from scripts.catalogue.record import FILE, ROOT, Record, Run, rules, tables
from scripts.catalogue.running import node_version, run_gate

from scalelab.definition.metrics import CPU
from scalelab.errors import ScalelabError
from scalelab.results.files import encode_indented, write_atomically
from scalelab.results.runs import new_run_folder
from scalelab.stack.testbed import testbed_name, versions

# Which of each innocent change's runs has the neighbour.
BUSY_RUN = 2


class Planned(NamedTuple):
    application: Application
    case: Case
    number: int

    def __str__(self) -> str:
        return f"{self.application.name}: {self.case.name}, run {self.number}"


def planned() -> Iterator[Planned]:
    """The cases take turns, so that a noisy spell of the machine is not all spent on one."""
    for number in range(1, INNOCENT_RUNS + 1):
        for pair in zip(DJANGO.cases, NODE.cases, strict=True):
            for application, case in zip((DJANGO, NODE), pair, strict=True):
                if case.is_innocent or number <= RUNS:
                    yield Planned(application, case, number)


def size_loops(application: Application, logs: Path) -> dict[str, int]:
    """From a slowdown of every request that is large enough to measure well."""
    overall, of_one = application.cases[:2]
    _, verdict = run_gate(application, replace(overall, name="pilot"), {OVERALL_STEPS: application.pilot_steps}, logs)
    percent = {one["figure"]: one["change_percent"] for one in verdict["findings"]}
    return {
        OVERALL_STEPS: round(application.pilot_steps * 5 / percent[CPU]),
        REQUEST_STEPS: round(application.pilot_steps * 25 / percent[f"{CPU}/{of_one.request}"]),
    }


def measure(one: Planned, steps: dict[str, int], logs: Path) -> Run:
    case, has_neighbour = one.case, one.case.is_innocent and one.number == BUSY_RUN
    exit_code, verdict = run_gate(one.application, case, steps, logs, has_neighbour=has_neighbour)
    return Run(
        application=one.application.name,
        case=case.name,
        number=one.number,
        is_innocent=case.is_innocent,
        has_neighbour=has_neighbour,
        exit_code=exit_code,
        seconds=verdict["measuring_s"],
        named_request=verdict["requests"][:1] == [case.request] if case.request else None,
        named_cause=any(case.cause in cause["subject"] for cause in verdict["causes"][:3]) if case.cause else None,
        said=[verdict["headline"], *verdict["lead"]],
    )


def main() -> None:
    path, folder = ROOT / "results" / testbed_name() / FILE, new_run_folder(ROOT / "results", "catalogue")
    tools = versions() | {"node": node_version()}
    record = Record(rules=rules(), tools=tools)
    with suppress(FileNotFoundError):
        stored = msgspec.json.decode(path.read_bytes(), type=Record)
        record = stored if stored.rules == record.rules else record
    done = {(run.application, run.case, run.number) for run in record.runs}
    for place, one in enumerate(planned()):
        name = one.application.name
        if (name, one.case.name, one.number) in done or not all(word in str(one) for word in sys.argv[1:]):
            continue
        if name not in record.steps and one.case in one.application.cases[:2]:
            record.steps[name] = size_loops(one.application, folder / f"{name}-pilot")
        run = measure(one, record.steps.get(name, {}), folder / str(place))
        newer = {tool: version for tool, version in tools.items() if record.tools.get(tool) != version}
        record.runs.append(msgspec.structs.replace(run, tools=newer))
        write_atomically(path, encode_indented(record))
        print(one, *record.runs[-1].said, sep="\n    ", flush=True)
    print(f"\n{tables(record)}\n\nSaved: {path}")


if __name__ == "__main__":
    try:
        main()
    except ScalelabError as error:
        sys.exit(str(error))
