"""Rate limit: count calls in short fixed windows, and refuse those past a window's allowance.

A counter in each process limits that process alone, so n replicas spend n quotas. One atomic counter that they all
share, such as Redis's INCR, limits the whole service with one round trip and no lock.

A span of time can catch the end of one window and the start of another, so a window allows half the burst.
Then any span of t seconds holds at most rate x t + burst calls.
"""

from collections.abc import Awaitable, Callable

# A window may end while its count is on the way. The caller then asks in the next one, without waiting.
TRIES = 3


class RateLimit:
    def __init__(
        self, rate_per_s: float, burst: int, count: Callable[[int], Awaitable[int]], wall_clock: Callable[[], float]
    ) -> None:
        """`count` adds one to a window's counter and returns the new total. The burst is 2 or more."""
        self._allowance = burst // 2
        self._window_s = self._allowance / rate_per_s
        self._count = count
        self._wall_clock = wall_clock

    async def wait_s(self) -> float:
        """Take a permit and return 0, or return how long it is until there may be one."""
        for _ in range(TRIES):
            window = self._wall_clock() // self._window_s
            calls = await self._count(int(window))
            window_now, elapsed_s = divmod(self._wall_clock(), self._window_s)
            # A permit is good in its own window alone, or those that a slow counter held up would all be used at once.
            if window_now == window:
                return 0 if calls <= self._allowance else self._window_s - elapsed_s
        return self._window_s - elapsed_s


class LocalCounter:
    def __init__(self) -> None:
        self._window = self._calls = 0

    async def count(self, window: int) -> int:
        self._calls = self._calls + 1 if window == self._window else 1
        self._window = window
        return self._calls
