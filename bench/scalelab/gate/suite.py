"""Which benchmarks a gate runs. Their workloads and tolerances are read from the base."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from scalelab.definition.conversion import check_name
from scalelab.definition.locating import OWN_FOLDER, files_in, is_file_name
from scalelab.definition.reading import read_experiment
from scalelab.errors import BadInput
from scalelab.gate.load_benchmark import LoadBenchmark, Side
from scalelab.gate.micro_benchmark import MicroBenchmark
from scalelab.gate.revisions import Tree
from scalelab.gate.runner import Benchmark
from scalelab.micro.session import NAME as MICRO

# Within a copy of the lab's repository.
MAIN_PATHS = Path("bench/scalelab/gate/main_paths")
EXPERIMENTS = Path("bench/scalelab/experiments")
MICRO_CASES = Path("bench/scalelab/micro/cases.py")


def choose(names: list[str], base: Tree, head: Tree, here: Path, cpu_tolerance: float | None) -> list[Benchmark]:
    """`here` is the current folder, from the repository's root."""

    def listed(folder: Path, *trees: Tree) -> dict[str, Path]:
        return {name: folder / path.name for tree in trees for name, path in files_in(tree.root / folder).items()}

    lab = {**listed(MAIN_PATHS, base), MICRO: MICRO_CASES} if base.has_lab else {}
    known = listed(EXPERIMENTS, head, base) | lab | listed(here / OWN_FOLDER, head, base)
    # A change's own new files never take the place of the base's suite.
    usual = lab | listed(here / OWN_FOLDER, base) or listed(here / OWN_FOLDER, head)
    if not (names or usual):
        raise BadInput(f"There is nothing to gate: no files in {OWN_FOLDER}/. Name a file, or run: scalelab init")
    benchmarks: list[Benchmark] = []
    for name in dict.fromkeys(names or usual):
        if is_file_name(name):
            path = (head.root / here / name).resolve()
            if not path.is_relative_to(head.root.resolve()):
                raise BadInput(f"{name}: give the path from this folder to a file in this repository.")
            path = path.relative_to(head.root.resolve())
        else:
            check_name(name, known, "benchmark")
            path = known[name]
        if path == MICRO_CASES:
            benchmarks.append(MicroBenchmark(base.root / path, {"base": base.code, "head": head.code}, cpu_tolerance))
        else:
            benchmarks += _arms_of(path, base, head, cpu_tolerance)
    return benchmarks


def _arms_of(path: Path, base: Tree, head: Tree, cpu_tolerance: float | None) -> Iterator[LoadBenchmark]:
    files = [tree.root / path for tree in (base, head) if (tree.root / path).exists()]
    if not files:
        raise BadInput(f"{path}: neither the base nor the working tree has this file, or git ignores it.")
    try:
        # A file that only the change has can loosen nothing.
        experiment, changed = read_experiment(files[0]), read_experiment(files[-1])
    except BadInput as error:
        raise BadInput(str(error).replace(f"{base.root}/", "the base's ").replace(f"{head.root}/", "")) from None
    for arm in experiment.arms:
        if arm.service is None and not (base.has_lab and head.has_lab):
            raise BadInput(f"{path} has no [service], so it runs none of this repository's code.")
        # How a service is built and started is part of its code.
        service = next((one.service for one in changed.arms if one.name == arm.name and one.service), arm.service)
        sides = {
            "base": Side(arm, replace(base.code, folder=base.root / path.parent)),
            "head": Side(replace(arm, service=service), replace(head.code, folder=head.root / path.parent)),
        }
        for tree, side in zip((base, head), sides.values(), strict=True):
            folder = tree.root / path.parent / (side.arm.service.folder if side.arm.service else "")
            if not folder.resolve().is_relative_to(tree.root.resolve()):
                raise BadInput(f"{path}: service.folder must be a relative path within this repository.")
        name = experiment.name if len(experiment.arms) == 1 else f"{experiment.name}/{arm.name}"
        yield LoadBenchmark(name, experiment, sides, cpu_tolerance)
