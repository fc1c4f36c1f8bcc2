"""A cache in the process's own memory: no round trip, and no way for another process to invalidate it.

So it is bounded twice: in age, which is how stale it can be, and in size, by dropping the least recently used entry.
"""

from collections import OrderedDict
from collections.abc import Callable


class LocalCache[T]:
    def __init__(self, max_entries: int, ttl_s: float, clock: Callable[[], float]) -> None:
        self._max_entries = max_entries
        self._ttl_s = ttl_s
        self._clock = clock
        self._entries: OrderedDict[str, tuple[float, T]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: str) -> T | None:
        entry = self._entries.get(key)
        if entry is None or self._clock() >= entry[0]:
            return None
        self._entries.move_to_end(key)
        return entry[1]

    def put(self, key: str, value: T, read_at: float) -> None:
        """Age counts from `read_at`, when the read began: a slow read is already old when it arrives."""
        self._entries[key] = (read_at + self._ttl_s, value)
        self._entries.move_to_end(key)
        if len(self._entries) > self._max_entries:
            self._entries.popitem(last=False)
