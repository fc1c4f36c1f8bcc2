"""Unpack a Debian or Ubuntu package into the user's cache, with no root and no daemon.

Set-up imports this before any Python package is installed, so it uses the standard library alone.
"""

import fcntl
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from scalelab.errors import CannotMeasure

LISTS_FRESH_S = 3600
# This works where flakes are off, as they are in a new installation of Nix.
NIX_DEVELOP = "nix develop --extra-experimental-features 'nix-command flakes'"
# Postgres's JIT compiler is most of its download's size, and it stays switched off.
UNUSED = ("libllvm", "libz3", "locales", "libc-l10n")


def available() -> bool:
    return bool(shutil.which("apt-get") and shutil.which("dpkg"))


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "scalelab"


def root_of(package: str) -> Path:
    release = platform.freedesktop_os_release()
    return user_cache() / f"{release['ID']}{release.get('VERSION_ID', '')}-{platform.machine()}" / package


def unpack(package: str) -> Path:
    """Return a folder that holds the package and those of its dependencies that the system lacks."""
    if not available():
        raise CannotMeasure(f"{package} is missing, and this system has no apt-get to fetch it. Run: {NIX_DEVELOP}")
    root = root_of(package)
    try:
        root.parent.mkdir(parents=True, exist_ok=True)
        with (root.parent / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not root.exists():
                print(f"Unpacking {package} into {root} (once)...", file=sys.stderr)
                _fetch(package, root)
            _link_to_system(root)
    except OSError as error:
        raise CannotMeasure(f"Could not unpack {package}: {error}. Set XDG_CACHE_HOME to a writable folder.") from None
    return root


def _link_to_system(root: Path) -> None:
    """A link may lead into a package that the system has already, and that was therefore not unpacked."""
    for path in root.rglob("*"):
        if path.is_symlink() and not path.exists():
            target = Path(os.path.normpath(path.parent / path.readlink()))
            inside = target.is_relative_to(root)
            other = "/" / target.relative_to(root) if inside else root / target.relative_to("/")
            if other.exists():
                path.unlink()
                path.symlink_to(other if inside else os.path.relpath(other, path.parent))


def _fetch(package: str, root: Path) -> None:
    lists = root.parent / "lists"
    updated = root.parent / "updated"
    with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
        work = Path(scratch)
        for folder in (lists / "partial", work / "archives/partial", work / "root"):
            folder.mkdir(parents=True, exist_ok=True)
        # The system's hooks would act on the system's own cache.
        (work / "apt.conf").write_text("#clear APT::Update;\n#clear DPkg;\n")
        options = [f"Dir::State::Lists={lists}", f"Dir::Cache={work}", "Debug::NoLocking=1", "Acquire::Retries=3"]
        apt = ["apt-get", "-qq", "-c", str(work / "apt.conf"), *(f"-o{option}" for option in options)]
        if not updated.exists() or time.time() - updated.stat().st_mtime > LISTS_FRESH_S:
            # One unreachable third-party source fails the update, so the download alone decides.
            _run([*apt, "update"])
            updated.touch()
        download = _run([*apt, "install", "-y", "--download-only", "--reinstall", "--no-install-recommends", package])
        if download.returncode:
            updated.unlink()
            raise CannotMeasure(
                f"Could not download {package}:\n{download.stdout.strip()}\n"
                f"Check the network, or run: sudo apt-get install {package}"
            )
        for archive in work.glob("archives/*.deb"):
            if not archive.name.startswith(UNUSED):
                extracted = _run(["dpkg", "-x", str(archive), str(work / "root")])
                if extracted.returncode:
                    raise CannotMeasure(f"Could not unpack {archive.name}:\n{extracted.stdout.strip()}")
        (work / "root").rename(root)


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
