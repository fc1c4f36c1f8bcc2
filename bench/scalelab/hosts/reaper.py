"""Ending processes, and the watchdog that does it when the harness is killed.

The watchdog reads a pipe from the harness, which lists the commands that it starts and ends. When the pipe closes,
for whatever reason, it ends those that remain and removes the workspace.
"""

import os
import shutil
import signal
import sys
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

import psutil

# Inherited by whatever a command starts. The watchdog finds by it those that have lost their supervisor.
OWNER_VARIABLE = "SCALELAB_OWNER"
GRACE_S = 1.5
KILL_FOR_S = 10


class Tree(NamedTuple):
    """A command's processes, and the signal that asks its process group to end."""

    supervisor: int
    leader: int
    signal: int


def descendants(pids: Iterable[int]) -> list[psutil.Process]:
    found = []
    for pid in pids:
        with suppress(psutil.Error):
            found += psutil.Process(pid).children(recursive=True)
    return found


def signal_each(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


def signal_group(leader: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


def end(trees: Collection[Tree]) -> int:
    """Send each tree its signal, then kill what is left. Return how many processes had left their command's group."""
    leaders, strays = [], []
    for tree in trees:
        family = descendants([tree.supervisor])
        leaders += [process for process in family if process.pid == tree.leader]
        # Postgres gives each backend a group of its own, and ends them itself.
        detached = [one for one in family if tree.signal == signal.SIGTERM and _has_left(one, tree.leader)]
        signal_group(tree.leader, tree.signal)
        signal_each(detached, tree.signal)
        signal_each(family, signal.SIGCONT)
        strays += detached
    _wait(leaders + strays)
    give_up_at = time.monotonic() + KILL_FOR_S
    # A supervisor ends once it has no descendant. One search could miss a process that is forking.
    while (left := [tree for tree in trees if _is_running(tree.supervisor)]) and time.monotonic() < give_up_at:
        for tree in left:
            signal_group(tree.leader, signal.SIGKILL)
            signal_group(tree.supervisor, signal.SIGCONT)
        signal_each(descendants(tree.supervisor for tree in left), signal.SIGKILL)
        time.sleep(0.002)
    for tree in trees:
        signal_group(tree.leader, signal.SIGKILL)
    return len(strays)


def _has_left(process: psutil.Process, group: int) -> bool:
    with suppress(OSError):
        return os.getpgid(process.pid) != group
    return False


def _is_running(pid: int) -> bool:
    with suppress(psutil.Error):
        return is_alive(psutil.Process(pid))
    return False


def _is_owned(process: psutil.Process, workspace: str) -> bool:
    with suppress(psutil.Error, OSError):
        return process.environ().get(OWNER_VARIABLE) == workspace
    return False


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _wait(processes: list[psutil.Process]) -> None:
    give_up_at = time.monotonic() + GRACE_S
    while (processes := [process for process in processes if is_alive(process)]) and time.monotonic() < give_up_at:
        time.sleep(0.003)


def watch(workspace: str) -> None:
    trees = {tree.supervisor: tree for tree in (Tree(*map(int, line.split())) for line in sys.stdin)}
    end([tree for tree in trees.values() if tree.signal])
    lost = [process for process in psutil.process_iter() if _is_owned(process, workspace)]
    signal_each(lost, signal.SIGKILL)
    _wait(lost)
    shutil.rmtree(workspace, ignore_errors=True)


if __name__ == "__main__":
    watch(sys.argv[1])
