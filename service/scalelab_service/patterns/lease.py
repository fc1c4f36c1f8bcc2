"""A lease: of all the processes that miss the same key, one does the work and the others wait for its result.

The lease expires by itself, so a holder that dies delays the others by `lease_s` at most. It saves work and guards
nothing: two holders at once cost one more query, never a wrong answer.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol


class Locks(Protocol):
    async def acquire(self, name: str, ttl_s: float) -> bool: ...
    async def release(self, name: str) -> None: ...


@dataclass(frozen=True)
class Lease:
    lease_s: float
    clock: Callable[[], float]
    sleep: Callable[[float], Awaitable[None]]
    poll_s: float = 0.02

    async def run[T](
        self, locks: Locks, name: str, look: Callable[[], Awaitable[T | None]], work: Callable[[], Awaitable[T]]
    ) -> T:
        """Return what `look` finds, or else do the `work` that makes it findable."""
        # Long enough for a dead holder's lease to expire and for its successor to finish.
        give_up_at = self.clock() + 2 * self.lease_s
        while self.clock() < give_up_at:
            holding = await locks.acquire(name, self.lease_s)
            try:
                # The holder looks too: the last one may have finished just before it got the lease.
                if (found := await look()) is not None:
                    return found
                if holding:
                    return await work()
            finally:
                if holding:
                    await locks.release(name)
            await self.sleep(self.poll_s)
        return await work()
