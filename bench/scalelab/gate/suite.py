"""Which benchmarks a gate runs. Their workloads, arms and tolerances are read from the base."""

import difflib
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from scalelab.definition.conversion import check_name
from scalelab.definition.experiment import Arm, Experiment, Service
from scalelab.definition.locating import OWN_FOLDER, files_in, is_file_name
from scalelab.definition.reading import read_experiment
from scalelab.errors import BadInput
from scalelab.gate.load_benchmark import LoadBenchmark
from scalelab.gate.micro_benchmark import MicroBenchmark
from scalelab.gate.revisions import Checkout, Revision
from scalelab.gate.runner import Benchmark
from scalelab.gate.sides import Side
from scalelab.micro.session import NAME as MICRO

# Within a copy of the lab's repository.
MAIN_PATHS = Path("bench/scalelab/gate/main_paths")
EXPERIMENTS = Path("bench/scalelab/experiments")
MICRO_CASES = Path("bench/scalelab/micro/cases.py")
# As git judges a rename.
MIN_LIKENESS = 0.5


@dataclass(frozen=True)
class Suite:
    checkout: Checkout
    base: Revision
    head: Revision
    # The current folder, from the repository's root.
    here: Path
    cpu_tolerance: float | None = None

    def choose(self, names: list[str]) -> list[Benchmark]:
        base, head = self.base, self.head
        lab = {**_listed(MAIN_PATHS, base), MICRO: MICRO_CASES} if base.has_lab else {}
        # A change's own new files join the base's suite, and never take its place.
        usual = _listed(self.here / OWN_FOLDER, base, head) | lab
        known = _listed(EXPERIMENTS, head, base) | usual
        if not (names or usual):
            raise BadInput(f"There is nothing to gate: no files in {OWN_FOLDER}/. Name a file, or run: scalelab init")
        paths = [self._path_of(name, known) for name in names] or list(usual.values())
        benchmarks: list[Benchmark] = []
        for in_base, in_head in dict.fromkeys(map(self._pair, paths)):
            if in_base == MICRO_CASES:
                codes = {"base": base.code, "head": head.code}
                benchmarks.append(MicroBenchmark(base.root / MICRO_CASES, codes, self.cpu_tolerance))
            else:
                benchmarks += self._arms_of(in_base, in_head)
        return benchmarks

    def _path_of(self, name: str, known: dict[str, Path]) -> Path:
        if not is_file_name(name):
            check_name(name, known, "benchmark")
            return known[name]
        path = (self.head.root / self.here / name).resolve()
        if not path.is_relative_to(self.head.root.resolve()):
            raise BadInput(f"{name}: give the path from this folder to a file in this repository.")
        return path.relative_to(self.head.root.resolve())

    def _pair(self, path: Path) -> tuple[Path | None, Path | None]:
        """Where each side has this file. The change may have renamed it."""
        in_base, in_head = ((revision.root / path).exists() for revision in (self.base, self.head))
        if not (in_base or in_head):
            raise BadInput(f"{path}: neither the base nor the working tree has this file, or git ignores it.")
        if in_base and in_head:
            return path, path
        return next(
            (pair for pair in self._renames(path.parent) if path in pair), (path, None) if in_base else (None, path)
        )

    def _renames(self, folder: Path) -> Iterator[tuple[Path, Path]]:
        old, new = (set(_listed(folder, revision).values()) for revision in (self.base, self.head))
        gone, added = old - new, new - old

        def likeness(pair: tuple[Path, Path]) -> float:
            before, after = (self.base.root / pair[0]).read_bytes(), (self.head.root / pair[1]).read_bytes()
            return difflib.SequenceMatcher(None, before[:20_000].split(), after[:20_000].split()).ratio()

        for pair in sorted(((one, other) for one in sorted(gone) for other in sorted(added)), key=likeness)[::-1]:
            if pair[0] in gone and pair[1] in added and likeness(pair) >= MIN_LIKENESS:
                gone.remove(pair[0])
                added.remove(pair[1])
                yield pair

    def _arms_of(self, in_base: Path | None, in_head: Path | None) -> Iterator[LoadBenchmark]:
        changed = self._read(self.head, in_head) if in_head else None
        experiment, alone_because = None, "new benchmark"
        try:
            experiment = self._read(self.base, in_base) if in_base else None
        except BadInput as error:
            if changed is None:
                raise
            print(error, file=sys.stderr)
            alone_because = "the base's experiment file cannot be read"
        path = in_head or in_base
        assert path
        # How a service is built and started is part of its code. What an arm adds to that is part of the workload.
        table = changed.arms[0].table if changed else None
        if experiment and in_base:
            for arm in experiment.arms:
                head = self._side(self.head, replace(arm, table=table or arm.table), path)
                sides = {"base": self._side(self.base, arm, in_base), "head": head}
                yield self._benchmark(experiment, sides, "")
        judged = {arm.name for arm in experiment.arms} if experiment else set()
        for arm in changed.arms if changed else ():
            if changed and arm.name not in judged:
                yield self._benchmark(changed, {"head": self._side(self.head, arm, path)}, alone_because)

    def _benchmark(self, experiment: Experiment, sides: dict[str, Side], alone_because: str) -> LoadBenchmark:
        arm = sides["head"].arm
        name = experiment.name if len(experiment.arms) == 1 else f"{experiment.name}/{arm.name}"
        benchmark = LoadBenchmark(name, experiment, sides, self.checkout, self.cpu_tolerance, alone_because)
        tables = [side.arm.table for side in sides.values()]
        if keys := [
            key for key in Service.__struct_fields__ if len({repr(getattr(one, key, "")) for one in tables}) > 1
        ]:
            benchmark.notes.append(f"the change alters [service]: {', '.join(keys)}. Each side ran with its own")
        return benchmark

    def _side(self, revision: Revision, arm: Arm, path: Path) -> Side:
        if arm.service is None and not revision.has_lab:
            raise BadInput(f"{path} has no [service], so it runs none of this repository's code.")
        folder = revision.root / path.parent / (arm.service.folder if arm.service else "")
        if not any(folder.resolve().is_relative_to(root.resolve()) for root in (revision.root, self.checkout.root)):
            raise BadInput(f"{path}: service.folder must be within this repository.")
        return Side(arm, revision, path.parent)

    def _read(self, revision: Revision, path: Path) -> Experiment:
        try:
            return read_experiment(revision.root / path)
        except BadInput as error:
            whose = "the base's " if revision is self.base else ""
            raise BadInput(str(error).replace(f"{revision.root}/", whose)) from None


def _listed(folder: Path, *revisions: Revision) -> dict[str, Path]:
    return {name: folder / path.name for one in revisions for name, path in files_in(one.root / folder).items()}
