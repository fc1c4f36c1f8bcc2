"""Which benchmarks a gate runs. Their workloads, arms, metrics and tolerances are read from the base."""

import difflib
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from scalelab.definition.conversion import check_name
from scalelab.definition.experiment import Arm, Experiment
from scalelab.definition.locating import OWN_FOLDER, files_in, is_file_name
from scalelab.definition.reading import read_experiment
from scalelab.definition.system import OwnSystem, Service
from scalelab.errors import BadInput
from scalelab.gate.claims import SeenValues
from scalelab.gate.load_benchmark import LoadBenchmark
from scalelab.gate.revisions import Checkout, ScratchCopy
from scalelab.gate.runner import Benchmark
from scalelab.gate.sides import Side
from scalelab.plugin import lab

# As git judges a rename.
MIN_LIKENESS = 0.5
LOAD_ALTERED = (
    "the change alters this arm or its load, and both sides ran the base's. "
    "To move a route, serve both paths in one change, and drop the old one in the next"
)
# Where the base and the head have an experiment's file, from the repository's root.
Pair = tuple[Path | None, Path | None]


@dataclass(frozen=True)
class Suite:
    checkout: Checkout
    base: ScratchCopy
    head: ScratchCopy
    # The current folder, from the repository's root.
    here: Path
    cpu_tolerance: float | None = None
    # By experiment.
    _seen: dict[str, SeenValues] = field(default_factory=dict)

    def choose(self, names: list[str]) -> list[Benchmark]:
        # A change's own new files join the base's suite, and never take its place.
        own = {name: self._pair(path) for name, path in _listed(self.here / OWN_FOLDER, self.base, self.head).items()}
        usual = own | self._of_lab(gated_unasked=True)
        known = self._of_lab(gated_unasked=False) | usual
        micro = [lab().microbenchmarks().NAME] if self.base.has_lab and self.head.has_lab else []
        if not (names or usual):
            raise BadInput(f"There is nothing to gate: no files in {OWN_FOLDER}/. Name a file, or run: scalelab init")
        names = names or [*(name for name, pair in usual.items() if not self._is_of_a_url(pair)), *micro]
        if not names:
            raise BadInput("There is nothing to gate: each experiment has a `url`, and the gate needs a `command`.")
        pairs = []
        for name in names:
            if is_file_name(name):
                pairs.append(self._pair(self._within_repository(name)))
            elif name not in micro:
                check_name(name, [*known, *micro], "benchmark")
                pairs.append(known[name])
        benchmarks: list[Benchmark] = [one for pair in dict.fromkeys(pairs) for one in self._arms_of(*pair)]
        if set(micro) & set(names):
            benchmarks.append(lab().repository().microbenchmarks(self.base, self.head, self.cpu_tolerance))
        return benchmarks

    def _is_of_a_url(self, pair: Pair) -> bool:
        """The base decides, so that a change cannot take a benchmark out of the suite."""
        copy, path = (self.base, pair[0]) if pair[0] else (self.head, pair[1])
        try:
            return path is not None and self._read(copy, path).arms[0].url is not None
        except BadInput:
            return False

    def _of_lab(self, *, gated_unasked: bool) -> dict[str, Pair]:
        in_base, in_head = (
            lab().repository().experiments_in(copy.root, gated_unasked=gated_unasked) if copy.has_lab else {}
            for copy in (self.base, self.head)
        )
        return {name: (in_base.get(name), in_head.get(name)) for name in in_base | in_head}

    def _within_repository(self, name: str) -> Path:
        path = (self.head.root / self.here / name).resolve()
        if not path.is_relative_to(self.head.root.resolve()):
            raise BadInput(f"{name}: give the path from this folder to a file in this repository.")
        return path.relative_to(self.head.root.resolve())

    def _pair(self, path: Path) -> Pair:
        """The change may have renamed it."""
        in_base, in_head = ((copy.root / path).exists() for copy in (self.base, self.head))
        if not (in_base or in_head):
            raise BadInput(f"{path}: neither the base nor the working tree has this file, or git ignores it.")
        if in_base and in_head:
            return path, path
        alone = (path, None) if in_base else (None, path)
        return next((pair for pair in self._renames(path.parent) if path in pair), alone)

    def _renames(self, folder: Path) -> Iterator[tuple[Path, Path]]:
        old, new = (set(_listed(folder, copy).values()) for copy in (self.base, self.head))
        gone, added = old - new, new - old

        def likeness(pair: tuple[Path, Path]) -> float:
            before, after = (self.base.root / pair[0]).read_bytes(), (self.head.root / pair[1]).read_bytes()
            return difflib.SequenceMatcher(None, before[:20_000].split(), after[:20_000].split()).ratio()

        candidates = [(one, other) for one in sorted(gone) for other in sorted(added)]
        for pair in sorted(candidates, key=likeness, reverse=True):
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
        if experiment and in_base:
            for arm in experiment.arms:
                tables = _heads_tables(arm.tables, changed.arms[0].tables if changed else None)
                head = self._side(self.head, replace(arm, tables=tables), path)
                benchmark = self._benchmark(experiment, {"base": self._side(self.base, arm, in_base), "head": head}, "")
                if changed and arm.workload not in [one.workload for one in changed.arms]:
                    benchmark.notes.append(LOAD_ALTERED)
                if changed and (changed.claims, changed.metadata.metrics) != (
                    experiment.claims,
                    experiment.metadata.metrics,
                ):
                    benchmark.notes.append("the change alters metrics or claims. To judge its own, use: scalelab run")
                yield benchmark
        judged = {arm.name for arm in experiment.arms} if experiment else set()
        for arm in changed.arms if changed else ():
            if changed and arm.name not in judged:
                yield self._benchmark(changed, {"head": self._side(self.head, arm, path)}, alone_because)

    def _benchmark(self, experiment: Experiment, sides: dict[str, Side], alone_because: str) -> LoadBenchmark:
        arm = sides["head"].arm
        name = experiment.name if len(experiment.arms) == 1 else f"{experiment.name}/{arm.name}"
        seen = self._seen.setdefault(experiment.name, defaultdict(list))
        benchmark = LoadBenchmark(name, experiment, sides, self.checkout, self.cpu_tolerance, seen, alone_because)
        if "base" in sides and (old := sides["base"].arm.tables) and (new := arm.tables):
            keys = [key for key in Service.__struct_fields__ if getattr(old.service, key) != getattr(new.service, key)]
            others = [one for one in old.processes | new.processes if old.processes.get(one) != new.processes.get(one)]
            for table, altered in (("service", keys), ("processes", others)):
                if altered:
                    benchmark.notes.append(
                        f"the change alters [{table}]: {', '.join(altered)}. Each side ran with its own"
                    )
        return benchmark

    def _side(self, copy: ScratchCopy, arm: Arm, path: Path) -> Side:
        if arm.url or (arm.own and arm.own.service.url):
            raise BadInput(f"{path} has a `url`. The gate runs both revisions itself, so it needs a `command`.")
        if arm.own is None and not copy.has_lab:
            raise BadInput(f"{path} has no [service], so it runs none of this repository's code.")
        folder = copy.root / path.parent / (arm.own.service.folder if arm.own else "")
        if not any(folder.resolve().is_relative_to(root.resolve()) for root in (copy.root, self.checkout.root)):
            raise BadInput(f"{path}: service.folder must be within this repository.")
        return Side(arm, copy, path.parent)

    def _read(self, copy: ScratchCopy, path: Path) -> Experiment:
        try:
            return read_experiment(copy.root / path)
        except BadInput as error:
            whose = "the base's " if copy is self.base else ""
            raise BadInput(str(error).replace(f"{copy.root}/", whose)) from None


def _heads_tables(base: OwnSystem | None, head: OwnSystem | None) -> OwnSystem | None:
    """How a system is built and started is part of its code. What is counted of it is not the change's to choose."""
    if base is None or head is None:
        return base
    external = {name for name, process in base.processes.items() if process.external}
    processes = {name: msgspec.structs.replace(one, external=name in external) for name, one in head.processes.items()}
    tables, metrics = OwnSystem(service=head.service, processes=processes), dict(base.metrics)
    for name, metric in base.metrics.items():
        try:
            tables.check_metric(metric, f"The base's metrics.{name} cannot be read on the change")
        except BadInput as error:
            if name not in head.metrics:
                raise BadInput(
                    f"{error} Keep a metric of that name, or drop it in a change of its own first."
                ) from None
            metrics[name] = head.metrics[name]
    return msgspec.structs.replace(tables, metrics=metrics)


def _listed(folder: Path, *copies: ScratchCopy) -> dict[str, Path]:
    return {name: folder / path.name for copy in copies for name, path in files_in(copy.root / folder).items()}
