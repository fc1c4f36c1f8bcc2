"""Reviewed results behave like test snapshots: they change only when something has moved."""

from dataclasses import dataclass
from pathlib import Path

from scalelab.analysis.comparison import Comparison, compare
from scalelab.results.files import TRIALS_SUFFIX, encode_summary, encode_trials, write_atomically
from scalelab.results.format import Summary, Trials
from scalelab.results.store import Result, ResultStore


@dataclass(frozen=True)
class Saved:
    path: Path
    note: str
    comparison: Comparison | None


class Snapshots:
    """Made before an experiment runs, so that a file that cannot be read stops it before it starts."""

    def __init__(self, results: Path, testbed: str, experiment: str) -> None:
        self._folder = results / testbed
        self._experiment = experiment
        committed = ResultStore(results, "HEAD").results(experiment)
        on_disk = ResultStore(results).results(experiment)
        self._on_disk = on_disk.get((testbed, experiment))
        # Before the first commit, or outside git, the file on disk stands in for the committed one.
        self._own = committed.get((testbed, experiment), self._on_disk)
        self._reference = self._own or next(iter((committed or on_disk).values()), None)

    def save(self, trials: Trials, summary: Summary, run_folder: Path, *, reviewable: bool, record: bool) -> Saved:
        fresh = Result(summary, trials, encode_summary(summary), encode_trials(trials))
        kept = self._write(run_folder / self._folder.name, fresh)
        if not reviewable or trials.invalid:
            return Saved(kept, "kept apart from the reviewed results", None)
        comparison = compare(self._reference.trials, trials) if self._reference else None
        own = self._own
        reason = "recorded" if record else "the first on this testbed" if own is None else None
        if own and comparison and not reason:
            reason = _change(own, fresh, comparison)
        if own is None or reason:
            return Saved(self._write(self._folder, fresh), f"saved: {reason}", comparison)
        if self._on_disk != own:
            self._write(self._folder, own)
        return Saved(self._folder / kept.name, "unchanged: no claimed figure moved", comparison)

    def _write(self, folder: Path, result: Result) -> Path:
        write_atomically(folder / f"{self._experiment}{TRIALS_SUFFIX}", result.trials_bytes)
        write_atomically(folder / f"{self._experiment}.json", result.summary_bytes)
        return folder / f"{self._experiment}.json"


def _change(old: Result, new: Result, comparison: Comparison) -> str | None:
    if (old.trials.definition, old.trials.outline) != (new.trials.definition, new.trials.outline):
        return "the definition changed"
    if [claim.verdict for claim in old.summary.claims] != [claim.verdict for claim in new.summary.claims]:
        return "a verdict changed"
    moved = [one for one in comparison.moved if one.claimed and not one.may_be_drift]
    return "a claimed figure moved" if moved else None
