"""A folder of results, on disk or as a git revision has it."""

from dataclasses import dataclass
from pathlib import Path

from scalelab import git
from scalelab.errors import BadInput
from scalelab.results.files import TRIALS_SUFFIX, check_version, decode
from scalelab.results.format import Operand, Summary, Trials


@dataclass(frozen=True)
class Result:
    summary: Summary
    trials: Trials
    summary_bytes: bytes
    trials_bytes: bytes


def _check_pair(result: Result, where: object) -> None:
    summary, trials = result.summary, result.trials
    stated = (summary.definition, list(summary.arms), [claim.claim for claim in summary.claims])
    expected = (trials.definition, list(trials.metadata.arms), [claim.text for claim in trials.metadata.claims])
    values = [
        (estimate.value, list(trials.samples(Operand(arm, key)).values()))
        for arm, figures in summary.arms.items()
        for key, estimate in figures.items()
    ]
    # A summary's values are means of the trials', to three digits.
    if stated != expected or not all(
        own and min(own) <= value + abs(value) / 100 and value - abs(value) / 100 <= max(own) for value, own in values
    ):
        raise BadInput(
            f"{where}.json and its {TRIALS_SUFFIX} file are from different runs. "
            "Restore both from one commit, or delete both and run the experiment again."
        )


@dataclass(frozen=True)
class ResultStore:
    folder: Path
    revision: str | None = None

    def results(self, experiment: str | None = None) -> dict[tuple[str, str], Result]:
        """By testbed and experiment."""
        stems = [name.removesuffix(TRIALS_SUFFIX) for name in self._names() if name.endswith(TRIALS_SUFFIX)]
        stems = [stem for stem in stems if stem.count("/") <= 1 and experiment in (None, Path(stem).name)]
        names = [stem + suffix for stem in stems for suffix in (".json", TRIALS_SUFFIX)]
        contents = dict(zip(names, self._read(names), strict=True))
        found = {}
        for stem in stems:
            summary, trials = contents[f"{stem}.json"], contents[stem + TRIALS_SUFFIX]
            if summary is not None and trials is not None:
                where = f"{self.revision}:{self.folder / stem}" if self.revision else self.folder / stem
                result = Result(
                    decode(summary, Summary, f"{where}.json"),
                    decode(trials, Trials, f"{where}{TRIALS_SUFFIX}"),
                    summary,
                    trials,
                )
                _check_pair(result, where)
                found[Path(stem).parent.name or result.trials.testbed, Path(stem).name] = result
        self._check_lone_summaries(experiment, stems)
        return found

    def _check_lone_summaries(self, experiment: str | None, paired: list[str]) -> None:
        """A later format may have no trials file. Its summary must be refused, not passed over and then replaced."""
        lone = [
            name
            for name in self._names()
            if name.count("/") == 1
            and name.endswith(".json")
            and not name.endswith(TRIALS_SUFFIX)
            and name.removesuffix(".json") not in paired
            and experiment in (None, Path(name).stem)
        ]
        for name, raw in zip(lone, self._read(lone), strict=True):
            if raw and b'"schema_version"' in raw:
                check_version(raw, self.folder / name)

    @property
    def _anchor(self) -> Path:
        """The nearest folder that exists: git can be asked from there."""
        return next(path for path in (self.folder.absolute(), *self.folder.absolute().parents) if path.is_dir())

    @property
    def _prefix(self) -> str:
        return f"./{self.folder.absolute().relative_to(self._anchor)}/"

    def _names(self) -> list[str]:
        if self.revision is None:
            paths = (path for pattern in ("*.json", "*/*.json") for path in self.folder.glob(pattern))
            names = [path.relative_to(self.folder).as_posix() for path in paths]
        else:
            listed = git.names("ls-tree", "-rz", "--name-only", self.revision, self._prefix, folder=self._anchor)
            names = [Path(name).relative_to(self._prefix).as_posix() for name in listed]
        return sorted(name for name in names if not name.startswith("."))

    def _read(self, names: list[str]) -> list[bytes | None]:
        if self.revision and names:
            return git.blobs([f"{self.revision}:{self._prefix}{name}" for name in names], self._anchor)
        try:
            return [(self.folder / name).read_bytes() if (self.folder / name).exists() else None for name in names]
        except OSError as error:
            raise BadInput(f"Could not read {error.filename}: {error.strerror}") from None
