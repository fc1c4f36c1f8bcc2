"""Run the microbenchmarks. pyperf measures; the judging is ours, with one value a process."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from hashlib import sha256
from importlib import resources
from pathlib import Path
from typing import NamedTuple, Self

import pyperf

from scalelab.analysis.statistics import significant
from scalelab.collectors.machine import MachineWatch
from scalelab.definition.experiment import Arm
from scalelab.definition.metrics import Figure
from scalelab.definition.settings import resolve
from scalelab.definition.workload import Load
from scalelab.errors import CannotMeasure
from scalelab.hosts.linux import Placement
from scalelab.hosts.process import Launch
from scalelab.hosts.workspace import Workspace
from scalelab.report.progress import Progress
from scalelab.results.format import Machine, Metadata, Trial, Trials
from scalelab.run.rounds import with_metadata
from scalelab.stack.revision import Revision
from scalelab.stack.stack import Stack, StackOptions
from scalelab_lab.shop import Shop

NAME = "micro"
CASES = Path(str(resources.files("scalelab_lab.micro") / "cases.py"))
ARMS = {"before": {"code": "the plain way"}, "after": {"code": "the pattern"}}
PROCESSES, PROCESS_S = 8, 2.5
EXPECTED_S = PROCESSES * PROCESS_S


class Timing(NamedTuple):
    arm: str
    figure: str
    call_us: float
    tolerance: float


class Session(ExitStack):
    """A real Postgres and Redis for the cases that need them."""

    def __init__(self, workspace: Workspace, revision: Revision, folder: Path) -> None:
        super().__init__()
        self._workspace, self._revision, self._folder = workspace, revision, folder
        self.placement = Placement.pinned(1)

    def __enter__(self) -> Self:
        options = StackOptions(self._folder, self._revision, self.placement, stores_only=True)
        self._stack = self.enter_context(Stack(self._workspace, Arm(NAME, resolve({}), Load()), options))
        return self

    def time_once(self, cases: Path, number: int, arms: Sequence[str], barrier: Sequence[Path] = ()) -> list[Timing]:
        """One fresh process. pyperf's own JSON stays in the folder. `barrier` is its own pipe and a partner's."""
        shop, output = self._stack.system, (self._folder / f"pyperf-{number}.json").absolute()
        assert isinstance(shop, Shop)
        options = ["--worker", "--loops=1", "--warmups=1", "--values=5", "--quiet", f"--append={output}"]
        launch = Launch(
            "pyperf", [self._revision.python, "-P", cases, *options, *arms], shop.env(1), ready_timeout_s=120
        )
        seeded = {**launch.env, "PYTHONHASHSEED": str(number), "SCALELAB_BARRIER": ":".join(map(str, barrier))}
        self._workspace.run(replace(launch, env=seeded, cores=self.placement.service), self._folder)
        timings = []
        for benchmark in pyperf.BenchmarkSuite.load(str(output)):
            arm, case = benchmark.get_name().split()
            figure = Figure("call_us", request=case).key
            timings.append(Timing(arm, figure, benchmark.median() * 1e6, benchmark.get_metadata()["tolerance"]))
        return timings


def run(workspace: Workspace, testbed: str, run_folder: Path, progress: Progress) -> Trials:
    trials = []
    try:
        with Session(workspace, Revision(), run_folder / NAME) as session:
            for number in range(1, PROCESSES + 1):
                with (
                    progress.step(f"{NAME}: process {number} of {PROCESSES}", PROCESS_S),
                    MachineWatch(session.placement.service) as watch,
                ):
                    timings = session.time_once(CASES, number, list(ARMS))
                machine = Machine(significant(watch.probe_us, 4), cpu_share=1)
                for arm in ARMS:
                    figures = {one.figure: significant(one.call_us, 6) for one in timings if one.arm == arm}
                    trials.append(Trial(arm=arm, round=number, seed=number, figures=figures, machine=machine))
    except CannotMeasure as error:
        print(error, file=sys.stderr)
        trials.append(Trial(arm="after", round=0, seed=0, invalid=error.reason))
    question = "What does each pattern's own code cost per call, and what does the whole request cost in process?"
    metadata = Metadata(title="Microbenchmarks", question=question, timing="cpu", arms=ARMS, phases={}, claims=[])
    return with_metadata(NAME, sha256(CASES.read_bytes()).hexdigest()[:16], metadata, testbed, trials)
