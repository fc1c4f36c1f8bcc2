"""The ignored folder in which every run is kept."""

import tempfile
from datetime import UTC, datetime
from pathlib import Path

from scalelab.errors import BadInput


def new_run_folder(results: Path, kind: str = "run") -> Path:
    runs = results / ".runs"
    try:
        runs.mkdir(parents=True, exist_ok=True)
        (runs / ".gitignore").write_text("*\n")
        return runs / Path(tempfile.mkdtemp(prefix=f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{kind}-", dir=runs)).name
    except OSError as error:
        raise BadInput(f"Could not make {runs}: {error.strerror}. Choose another folder with --results.") from None
