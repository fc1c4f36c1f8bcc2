"""The ignored folder in which runs are kept, with a bound on the room that old ones take."""

import fcntl
import os
import re
import shutil
import tempfile
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from scalelab.errors import BadInput

KEEP_MB_VARIABLE, KEEP_MB = "SCALELAB_KEEP_MB", 1000
RUN_NAME = re.compile(r"\d{8}T\d{6}(\.\d+)?Z-[a-z]+-\w+")


def new_run_folder(results: Path, kind: str = "run") -> Path:
    runs = results / ".runs"
    keep_mb = os.environ.get(KEEP_MB_VARIABLE) or str(KEEP_MB)
    if not keep_mb.isdecimal():
        raise BadInput(f"{KEEP_MB_VARIABLE}: give a whole number of megabytes.")
    try:
        runs.mkdir(parents=True, exist_ok=True)
        (runs / ".gitignore").write_text("*\n")
        _remove_oldest(results, int(keep_mb) * 10**6)
        folder = runs / Path(tempfile.mkdtemp(prefix=f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}-{kind}-", dir=runs)).name
        # Held until this process ends, so that no other removes the folder meanwhile.
        fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_SH)
    except OSError as error:
        raise BadInput(f"Could not make {runs}: {error.strerror}. Choose another folder with --results.") from None
    return folder


def newest_first(results: Path) -> list[Path]:
    return sorted((path for path in results.glob(".runs/*") if RUN_NAME.fullmatch(path.name)), reverse=True)


def _remove_oldest(results: Path, keep_bytes: int) -> None:
    used_bytes = 0
    for folder in newest_first(results):
        # Another run may be writing there, or removing it.
        with suppress(OSError):
            used_bytes += sum(path.lstat().st_blocks * 512 for path in folder.rglob("*"))
            if used_bytes > keep_bytes:
                descriptor = os.open(folder, os.O_RDONLY)
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder)
                finally:
                    os.close(descriptor)
