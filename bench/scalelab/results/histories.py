"""A trial's raw history in the run folder. It is saved before anything is computed from it.

It can hold replies and ids, so it is never committed. It holds nothing of the experiment file.
"""

import itertools
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from scalelab.analysis.evidence import Evidence
from scalelab.analysis.history import Counter, History
from scalelab.definition.experiment import Arm
from scalelab.errors import BadInput, HarnessFailed
from scalelab.results.format import Trial

COLUMNS = ("due_s", "sent_s", "done_s", "outcome", "status", "replica", "kind", "key", "number", "session")
OPTIONAL_COLUMNS = ("cause", "flow_due_s", "size")


class Notes(msgspec.Struct):
    """All but the columns with one value for each request."""

    # Its arm, round, seed and send lag, and why it is invalid.
    trial: Trial
    definition: str
    replicas: int
    counters: dict[str, tuple[list[float], list[float]]]
    final_state: dict[str, Any]
    faults: list[tuple[float, str]]
    missing: dict[str, str]
    probe_us: float | None
    # Each different reply once. The column `body` has its index, or -1.
    bodies: list[bytes]


def save(folder: Path, evidence: Evidence, trial: Trial, definition: str = "") -> Path:
    """Return the path of its notes. The columns are beside them."""
    history, path = (
        evidence.history,
        next(p for n in itertools.count(1) if not (p := folder / f"history-{n}.json").exists()),
    )
    indexes = {body: index for index, body in enumerate(set(history.bodies.values()))}
    body = np.full(len(history.due_s), -1, dtype=np.int32)
    body[list(history.bodies)] = [indexes[one] for one in history.bodies.values()]
    notes = Notes(
        trial,
        definition,
        evidence.replicas,
        {name: (list(one.at_s), list(one.total)) for name, one in evidence.counters.items()},
        dict(evidence.final_state),
        list(evidence.faults),
        dict(evidence.missing),
        evidence.probe_us,
        list(indexes),
    )
    try:
        columns = {name: getattr(history, name) for name in (*COLUMNS, *OPTIONAL_COLUMNS)}
        np.savez(path.with_suffix(".npz"), body=body, **{name: one for name, one in columns.items() if one is not None})
        path.write_bytes(msgspec.json.encode(notes))
    except OSError as error:
        raise HarnessFailed("could not save the trial's history", str(error)) from None
    return path


def read_notes(path: Path) -> Notes:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Notes)
    except msgspec.DecodeError as error:
        raise BadInput(f"{path} is not a whole history of this scalelab's: {error}") from None


def load(path: Path, arm: Arm) -> tuple[Evidence, Trial]:
    notes = read_notes(path)
    with np.load(path.with_suffix(".npz")) as columns:
        body = columns["body"]
        bodies = {slot: notes.bodies[body[slot]] for slot in np.flatnonzero(body >= 0).tolist()}
        history = History(
            **{name: columns[name] for name in (*COLUMNS, *OPTIONAL_COLUMNS) if name in columns}, bodies=bodies
        )
    counters = {name: Counter(*samples) for name, samples in notes.counters.items()}
    rest = (notes.final_state, notes.faults, notes.missing, notes.probe_us, arm.declared)
    return Evidence(arm.load, history, notes.replicas, counters, *rest), notes.trial
