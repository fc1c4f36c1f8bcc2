"""What only Linux offers: pinning to cores, exact CPU time and memory, and notice of opened files."""

import ctypes
import os
import platform
import re
import struct
import sys
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

PRESENT = sys.platform == "linux"
LOSSES = "nothing is pinned to cores, CPU time is coarse, and detached processes are not counted"
Cores = frozenset[int]
PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241, "riscv64": 241, "ppc64le": 319, "s390x": 331}
ALLOW_TASK_CLOCK = "sudo sysctl kernel.perf_event_paranoid=2"
_libc = ctypes.CDLL(None, use_errno=True)


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if PRESENT else list(range(os.cpu_count() or 1))


def idle_s() -> float:
    """Of the usable cores together. psutil's list has no numbers, and leaves out cores that are offline."""
    rows, cores = (
        re.findall(r"^cpu(\d+)(?: \d+){3} (\d+) (\d+)", setting("/proc/stat") or "", re.MULTILINE),
        usable_cores(),
    )
    return sum(int(idle) + int(iowait) for core, idle, iowait in rows if int(core) in cores) / os.sysconf("SC_CLK_TCK")


def cpu_name() -> str:
    model = re.search(r"^model name\s*: (.*)", setting("/proc/cpuinfo") or "", re.MULTILINE)
    cpu = re.sub(r"\(r\)|\(tm\)|\bcpu\b|processor|@.*|\d+-core|with .*", "", (model[1] if model else "").lower())
    return "-".join(re.findall(r"[a-z0-9]+", cpu) or [platform.system().lower(), platform.machine().lower()])


@dataclass(frozen=True)
class Placement:
    """An empty set is no pinning."""

    service: Cores = frozenset()
    others: Cores = frozenset()

    @classmethod
    def pinned(cls, service_cores: int, among: Sequence[int] = ()) -> Placement:
        cores = among or usable_cores()
        if not PRESENT or service_cores >= len(cores):
            return cls()
        return cls(frozenset(cores[-service_cores:]), frozenset(cores[:-service_cores]))


@contextmanager
def on_cores(cores: Cores) -> Iterator[None]:
    """Pin this thread for a while. What it starts meanwhile stays pinned."""
    if not cores:
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def pin(processes: Iterable[psutil.Process], cores: Cores) -> None:
    """Pin processes that are already running, with all their threads."""
    for process in processes if cores else ():
        with suppress(psutil.NoSuchProcess):
            for thread in process.threads():
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(thread.id, cores)


def cpu_s(process: psutil.Process) -> float:
    """The CPU time of all its threads, ended ones too. Raises OSError or psutil.Error once it is gone."""
    if not PRESENT:
        return sum(process.cpu_times()[:2])
    # What clock_getcpuclockid(3) returns: the scheduler's own count, not the 10 ms ticks of /proc.
    return time.clock_gettime((~process.pid << 3) | 2)


@dataclass(frozen=True)
class TaskClock:
    """The kernel's count of the CPU time of a process and of all that it starts from now on, reaped or not."""

    descriptor: int

    @classmethod
    def open(cls, pid: int) -> TaskClock | None:
        """None where perf_event_open(2) is not allowed."""
        if not PRESENT or platform.machine() not in PERF_EVENT_OPEN:
            return None
        software, task_clock, size, close_on_exec = 1, 1, 64, 8
        # An ordinary user must exclude the kernel, which affects only sampling. This clock still counts it.
        inherit, exclude_kernel, exclude_hypervisor = 1 << 1, 1 << 5, 1 << 6
        flags = inherit | exclude_kernel | exclude_hypervisor
        attributes = ctypes.create_string_buffer(struct.pack("IIQ24xQ", software, size, task_clock, flags), size)
        arguments = map(ctypes.c_long, (pid, -1, -1, close_on_exec))
        descriptor = _libc.syscall(ctypes.c_long(PERF_EVENT_OPEN[platform.machine()]), attributes, *arguments)
        return cls(descriptor) if descriptor >= 0 else None

    def read_s(self) -> float:
        return int.from_bytes(os.read(self.descriptor, 8), sys.byteorder) / 1e9

    def close(self) -> None:
        os.close(self.descriptor)


def ignores(pid: int, signal_number: int) -> bool:
    mask = re.search(r"^SigIgn:\s*(\w+)", setting(f"/proc/{pid}/status") or "", re.MULTILINE)
    return bool(mask and int(mask[1], 16) >> (signal_number - 1) & 1)


def proportional_bytes(process: psutil.Process) -> int:
    """Its private pages, in memory or in swap, and its part of the shared ones."""
    return _bytes_of(process, b"Pss|SwapPss")


def allocated_bytes(process: psutil.Process) -> int:
    """Its pages that no file backs, which is where a leak shows."""
    return _bytes_of(process, b"Anonymous|Swap")


def _bytes_of(process: psutil.Process, fields: bytes) -> int:
    if not PRESENT:
        return process.memory_info().rss
    rollup = Path(f"/proc/{process.pid}/smaps_rollup").read_bytes()
    return 1024 * sum(map(int, re.findall(rb"^(?:%s): +(\d+)" % fields, rollup, re.MULTILINE)))


def open_files(process: psutil.Process, without: Collection[str]) -> int:
    if not PRESENT:
        return process.num_fds()
    count = 0
    for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            count += str(descriptor.readlink()) not in without
    return count


def connections_to(ports: Collection[int]) -> set[str]:
    """The servers' ends of those that are established, as `open_files` knows them."""
    table = (setting("/proc/net/tcp") or "") + (setting("/proc/net/tcp6") or "")
    local = "|".join(f"{port:04X}" for port in ports)
    return {f"socket:[{inode}]" for inode in re.findall(rf":(?:{local}) \S+ 01(?: +\S+){{5}} +(\d+)", table)}


def is_in_memory(folder: Path) -> bool:
    mounts = [one for one in psutil.disk_partitions(all=True) if folder.resolve().is_relative_to(one.mountpoint)]
    # Of several mounts on one folder, the last is seen.
    nearest = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    return nearest is not None and nearest.fstype in ("tmpfs", "ramfs")


class OpenedFiles:
    """Which files in some folders are opened, by any process: inotify(7). Elsewhere than Linux it sees none."""

    IN_OPEN = 0x20
    EVENT = struct.Struct("iIII")

    def __init__(self, folders: Iterable[Path]) -> None:
        self._folders: dict[int, Path] = {}
        self._descriptor = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if PRESENT else -1
        if PRESENT and self._descriptor < 0:
            raise OSError(ctypes.get_errno(), "no inotify instance is left; raise fs.inotify.max_user_instances")
        for folder in folders if PRESENT else ():
            watch = _libc.inotify_add_watch(self._descriptor, bytes(folder), self.IN_OPEN)
            if watch >= 0:
                self._folders[watch] = folder
            elif folder.is_dir() and os.access(folder, os.R_OK):
                self.close()
                raise OSError(ctypes.get_errno(), "no inotify watch is left; raise fs.inotify.max_user_watches")

    def take(self) -> set[Path]:
        """Those opened since the last call. The kernel keeps the first 16,384 or so."""
        opened = set()
        with suppress(BlockingIOError):
            while PRESENT:
                events, at = os.read(self._descriptor, 1 << 20), 0
                while at < len(events):
                    watch, mask, _, size = self.EVENT.unpack_from(events, at)
                    at += self.EVENT.size + size
                    if mask == self.IN_OPEN and size:
                        opened.add(self._folders[watch] / os.fsdecode(events[at - size : at].rstrip(b"\0")))
        return opened

    def close(self) -> None:
        if PRESENT:
            os.close(self._descriptor)


def setting(path: str) -> str | None:
    """The content of a file under /sys or /proc."""
    try:
        return Path(path).read_text().strip()
    except OSError:
        return None
