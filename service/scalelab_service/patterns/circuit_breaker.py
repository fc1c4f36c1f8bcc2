"""Circuit breaker: stop calling a dependency that is failing or slow, and find out gently when it is back.

closed --too many failed or slow calls--> open --after open_s--> half-open --every probe is good--> closed
                                           ^-----------------------any probe is bad-----'
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum


class CircuitOpen(Exception):
    pass


class State(IntEnum):
    CLOSED = 0
    HALF_OPEN = 1
    OPEN = 2


@dataclass(frozen=True)
class BreakerPolicy:
    slow_call_s: float
    window_calls: int = 20
    minimum_calls: int = 10
    failure_share: float = 0.5
    slow_share: float = 0.8
    open_s: float = 1.0
    probes: int = 3


class CircuitBreaker:
    def __init__(self, policy: BreakerPolicy, clock: Callable[[], float]) -> None:
        self._policy = policy
        self._clock = clock
        self._generation = self._probes_sent = 0
        self._enter(State.CLOSED)

    @property
    def state(self) -> State:
        if self._state is State.OPEN and self._clock() - self._entered_at >= self._policy.open_s:
            self._enter(State.HALF_OPEN)
        return self._state

    @contextmanager
    def call(self) -> Iterator[None]:
        """Run the block, or raise CircuitOpen. An exception from the block is a failure."""
        self._admit()
        generation, started_at = self._generation, self._clock()
        failed: bool | None = None
        try:
            yield
            failed = False
        except Exception:
            failed = True
            raise
        finally:
            # A call that began in an earlier state says nothing about this one.
            if generation == self._generation:
                self._finish(failed, slow=self._clock() - started_at >= self._policy.slow_call_s)

    def _admit(self) -> None:
        state = self.state
        if state is State.OPEN or (state is State.HALF_OPEN and self._probes_sent >= self._policy.probes):
            raise CircuitOpen
        if state is State.HALF_OPEN:
            self._probes_sent += 1

    def _finish(self, failed: bool | None, slow: bool) -> None:
        if failed is None and not slow:
            # Cancelled before it showed anything: another call may probe in its place.
            self._probes_sent = max(0, self._probes_sent - 1)
            return
        self._failed.append(bool(failed))
        self._slow.append(slow)
        policy, calls = self._policy, len(self._failed)
        if self._state is State.HALF_OPEN:
            if failed or slow:
                self._enter(State.OPEN)
            elif calls == policy.probes:
                self._enter(State.CLOSED)
        elif calls >= policy.minimum_calls and (
            sum(self._failed) >= policy.failure_share * calls or sum(self._slow) >= policy.slow_share * calls
        ):
            self._enter(State.OPEN)

    def _enter(self, state: State) -> None:
        self._state = state
        self._entered_at = self._clock()
        self._generation += 1
        self._probes_sent = 0
        self._failed: deque[bool] = deque(maxlen=self._policy.window_calls)
        self._slow: deque[bool] = deque(maxlen=self._policy.window_calls)
