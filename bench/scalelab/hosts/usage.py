"""The CPU time and memory of all that one command started."""

import signal
from contextlib import suppress

import psutil

from scalelab.hosts import linux, reaper


class Usage:
    """Make it before the supervisor starts the command, so that the kernel's counter is inherited."""

    def __init__(self, supervisor: int) -> None:
        self._supervisor = supervisor
        self._clock = linux.TaskClock.open(supervisor)
        self._cpu_s: float | None = 0.0
        self._closed = False
        # Those of its processes that work for the harness, with the CPU time that each was last seen to have used.
        self._excluded_s: dict[psutil.Process, float] = {}

    def exclude(self, pid: int) -> None:
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            self._excluded_s[process] = linux.cpu_s(process)

    def cpu_s(self) -> float | None:
        """Of ended processes too. None where some of it cannot be known."""
        if self._closed or self._cpu_s is None:
            return self._cpu_s
        found_s = self._clock.read_s() if self._clock else self._sum_of_processes_s()
        for process in self._excluded_s:
            with suppress(psutil.Error, OSError):
                # Its id may since have gone to another.
                if process.is_running():
                    self._excluded_s[process] = linux.cpu_s(process)
        self._cpu_s = None if found_s is None else max(found_s - sum(self._excluded_s.values()), self._cpu_s)
        return self._cpu_s

    def memory_bytes(self) -> int | None:
        """Each page is divided among the processes that share it. None if a process may not be read."""
        total = 0
        for process in () if self._closed else set(reaper.descendants([self._supervisor])) - self._excluded_s.keys():
            try:
                total += linux.proportional_bytes(process)
            except psutil.NoSuchProcess, ProcessLookupError, FileNotFoundError:
                continue
            except psutil.Error, OSError:
                if reaper.is_alive(process):
                    return None
        return total

    def close(self) -> None:
        self.cpu_s()
        self._closed = True
        if self._clock:
            self._clock.close()

    def _sum_of_processes_s(self) -> float | None:
        """An ended process is in the count of the parent that reaped it, and the supervisor reaps the orphans."""
        total_s = 0.0
        with suppress(psutil.Error):
            # Parents come first, so a child that is reaped meanwhile is missed this once and never counted twice.
            total_s += sum(psutil.Process(self._supervisor).cpu_times()[2:4])
        for process in reaper.descendants([self._supervisor]):
            with suppress(psutil.Error, OSError):
                if linux.ignores(process.pid, signal.SIGCHLD):
                    # The kernel then drops its children's time as they end.
                    return None
                total_s += sum(process.cpu_times()[2:4]) + linux.cpu_s(process)
        return total_s
