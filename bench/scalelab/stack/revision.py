"""Which revision's code a stack runs."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

# The lab speaks no TLS, and aiohttp would spend a tenth of each start on reading the system's certificates.
NO_CERTIFICATES = {"SSL_CERT_FILE": os.devnull}
# On PYTHONPATH, it runs in each Python process of a service.
PYTHON_HOOK = Path(__file__).with_name("python_hook")


@dataclass(frozen=True)
class Revision:
    """By default, the code that the harness itself was installed with."""

    python: Path = Path(sys.executable)
    env: dict[str, str] = field(default_factory=dict)
    # Where a user's own service is run from.
    folder: Path | None = None
    # Applied to each word of a user's commands and `env`. The gate points paths into the checkout at a side's copy.
    redirect: Callable[[str], str] = str

    def module(self, name: str, *arguments: str) -> list[str]:
        return [str(self.python), "-P", "-m", name, *arguments]
