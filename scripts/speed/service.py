"""The cached read of the lab, beside the same read in the FastAPI example and on Granian or Falcon alone."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from scripts.speed.generators import PEERS
from scripts.speed.table import Table
from scripts.speed.turns import CATALOG, LibrariesAlone, entrant, lab, medians

from scalelab.definition.reading import read_experiment
from scalelab.hosts.workspace import Workspace
from scalelab.stack.revision import Revision

EXAMPLE, PEER = Path("examples/fastapi/experiments/cached-read.toml"), "the FastAPI example"
BARE, FALCON = "bare Granian", "Falcon alone"


def measure(workspace: Workspace, logs: Path) -> Table:
    example = read_experiment(EXAMPLE)
    arms = {PEER: replace(example.arms[0], load=CATALOG)}
    bare = read_experiment(PEERS / "bare_granian.toml")
    arms[BARE] = replace(bare.arms[0], load=CATALOG)
    arms[FALCON] = lab(CATALOG)
    revisions = {PEER: Revision(folder=example.folder), BARE: Revision(folder=bare.folder), FALCON: LibrariesAlone()}
    arms |= {f"the lab, `cache={cache}`": lab(CATALOG, cache=cache) for cache in ("redis", "local", "edge")}
    with ExitStack() as cleanup:
        turns = {
            name: cleanup.enter_context(
                entrant(workspace, arm, logs / str(n), pinned=False, revision=revisions.get(name))
            ).turn
            for n, (name, arm) in enumerate(arms.items())
        }
        found = medians(turns, rounds=9)
    table = Table(
        headings=[
            "service",
            "requests per second",
            "times FastAPI",
            "% of bare Granian",
            "p99, ms",
            "CPU per request, us",
        ]
    )
    for name, one in found.items():
        ratio = one["goodput_rps"] / found[PEER]["goodput_rps"]
        share = 100 * one["goodput_rps"] / found[BARE]["goodput_rps"]
        table.add(name, one["goodput_rps"], ratio, share, one["ok_p99_ms"], one["stack_cpu_us_per_request"])
    return table
