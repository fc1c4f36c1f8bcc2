"""Make .venv match requirements.txt. It runs before any package is installed, so it uses the standard library alone."""

import fcntl
import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin/python"
STAMP = VENV / "installed"
WHEEL_LIBRARIES = os.environ.get("SCALELAB_WHEEL_LIBRARIES", "")


def fingerprint() -> str:
    """Changes when the environment must be made again: other packages, another Python or a moved checkout."""
    files = [(ROOT / name).read_bytes() for name in ("requirements.txt", "pyproject.toml")]
    return hashlib.sha256(repr([files, sys.version, ROOT, WHEEL_LIBRARIES]).encode()).hexdigest()


def create() -> "list[str | Path]":
    """Make an empty environment, and return the command that installs into it."""
    uv = shutil.which("uv")
    with_pip = not uv and importlib.util.find_spec("ensurepip") is not None
    venv.create(VENV, clear=True, symlinks=True, with_pip=with_pip)
    if uv:
        return [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", PYTHON]
    install = ["install", "--quiet", "--disable-pip-version-check"]
    if with_pip:
        return [PYTHON, "-m", "pip", *install]
    # Debian's Python comes without pip.
    from scalelab.stack.debian import unpack

    return [PYTHON, next(unpack("python3-pip-whl").rglob("pip-*.whl")) / "pip", *install]


def loader_of(libraries: str) -> str:
    """A line for a .pth file."""
    return f"import ctypes; list(map(ctypes.CDLL, {libraries.split(':')!r}))\n"


def install() -> None:
    print("Installing the Python packages in .venv (once)...", file=sys.stderr)
    installer = create()
    if WHEEL_LIBRARIES:
        (next(VENV.glob("lib/*/site-packages")) / "wheel-libraries.pth").write_text(loader_of(WHEEL_LIBRARIES))
    subprocess.run([*installer, "--require-hashes", "--no-deps", "-r", "requirements.txt"], cwd=ROOT, check=True)
    subprocess.run([*installer, "--no-build-isolation", "--no-deps", "-e", "."], cwd=ROOT, check=True)
    subprocess.run([PYTHON, "-m", "compileall", "-q", "service", "lb", "bench"], cwd=ROOT, check=True)
    STAMP.write_text(fingerprint())


def main() -> None:
    if sys.version_info < (3, 15):
        sys.exit(f"scalelab needs Python 3.15 or later, not {sys.version.split()[0]}. Try: make PYTHON=python3.15")
    sys.path.insert(0, str(ROOT / "bench"))
    from scalelab.errors import ScalelabError

    with Path(__file__).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if STAMP.exists() and STAMP.read_text() == fingerprint():
            return
        try:
            install()
        except ScalelabError as error:
            sys.exit(str(error))
        except subprocess.CalledProcessError:
            sys.exit("Could not install the Python packages; the cause is above. Mend it and run make again.")


if __name__ == "__main__":
    main()
