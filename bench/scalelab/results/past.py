"""Earlier versions of the summaries, from git."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from scalelab import git
from scalelab.errors import BadInput
from scalelab.results.files import TRIALS_SUFFIX, decode
from scalelab.results.format import Summary

KEPT_VERSIONS = 24


class Version(NamedTuple):
    commit: str
    date: str
    summary: Summary


def versions_in(folder: Path) -> dict[str, list[Version]]:
    """By experiment, oldest first, for one testbed's folder."""
    words = ["-c", "core.quotePath=false", "log", "--format=%x00%h %cs", "--name-only", "--relative", "--no-renames"]
    log = git.line(*words, "--diff-filter=AM", "--", ".", folder=folder) or ""
    wanted: dict[str, list[tuple[str, str]]] = {}
    for entry in log.split("\0")[1:]:
        head, *names = filter(None, entry.splitlines())
        commit, date = head.split()
        for name in names:
            if "/" not in name and name.endswith(".json") and not name.endswith(TRIALS_SUFFIX):
                wanted.setdefault(name, []).append((commit, date))
    places = [(name, *one) for name, commits in wanted.items() for one in reversed(commits[:KEPT_VERSIONS])]
    contents = git.blobs([f"{commit}:./{name}" for name, commit, _ in places], folder)
    found: dict[str, list[Version]] = {}
    for (name, commit, date), raw in zip(places, contents, strict=True):
        # A commit cannot be mended, so a broken file in one is passed over.
        with suppress(BadInput):
            version = Version(commit, date, decode(raw or b"", Summary, name))
            found.setdefault(name.removesuffix(".json"), []).append(version)
    return found
