"""Ending processes, and the watchdog that does it when the harness is killed.

The watchdog reads a pipe from the harness, which lists the process groups that it starts and ends. When the pipe
closes, for whatever reason, it ends the groups that remain and removes the workspace.
"""

import os
import shutil
import signal
import sys
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress

import psutil

# Inherited by whatever a started process starts, so it finds those that have left their group too.
OWNER_VARIABLE = "SCALELAB_OWNER"
GRACE_S = 1.5


def family_of(pids: Iterable[int]) -> list[psutil.Process]:
    family = []
    for pid in pids:
        with suppress(psutil.Error):
            leader = psutil.Process(pid)
            family += [leader, *leader.children(recursive=True)]
    return family


def signal_each(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


def signal_group(leader: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


def end(groups: Mapping[int, int], owners: tuple[str, ...]) -> int:
    """Send each group its signal, then kill what is left. Return how many strays there were outside the groups."""
    family = family_of(groups)
    for leader, number in groups.items():
        signal_group(leader, number)
    signal_each(family, signal.SIGCONT)
    _wait([process for process in family if process.pid in groups])
    for leader in groups:
        signal_group(leader, signal.SIGKILL)
    signal_each(family, signal.SIGKILL)
    _wait(family)
    strays = 0
    while owners and (found := [process for process in psutil.process_iter() if _is_owned(process, owners)]):
        strays += len(found)
        signal_each(found, signal.SIGKILL)
        if not _wait(found):
            break
    return strays


def _is_owned(process: psutil.Process, owners: tuple[str, ...]) -> bool:
    with suppress(psutil.Error, OSError):
        return process.environ().get(OWNER_VARIABLE, "").startswith(owners)
    return False


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _wait(processes: list[psutil.Process]) -> bool:
    give_up_at = time.monotonic() + GRACE_S
    while (processes := [process for process in processes if is_alive(process)]) and time.monotonic() < give_up_at:
        time.sleep(0.005)
    return not processes


def watch(workspace: str) -> None:
    groups: dict[int, int] = {}
    for line in sys.stdin:
        leader, number = map(int, line.split())
        groups[leader] = number
    end({leader: number for leader, number in groups.items() if number}, (f"{workspace}/",))
    shutil.rmtree(workspace, ignore_errors=True)


if __name__ == "__main__":
    watch(sys.argv[1])
