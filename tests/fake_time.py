"""A clock that moves only when told to, and an event loop that never really waits."""

import asyncio
import selectors


class Clock:
    def __init__(self, now=0.0):
        self.now = now

    def __call__(self):
        return self.now


def now():
    return asyncio.get_running_loop().time()


def simulate(coroutine):
    """Run it to its end. Whenever every task waits, time jumps to the next timer."""
    clock = Clock()

    class Jumping(selectors.DefaultSelector):
        def select(self, timeout=None):
            assert timeout is not None, "every task waits for ever"
            clock.now += timeout
            return []

    def new_loop():
        loop = asyncio.SelectorEventLoop(Jumping())
        loop.time = clock
        return loop

    with asyncio.Runner(loop_factory=new_loop) as runner:
        return runner.run(coroutine)


async def at(moment, work):
    await asyncio.sleep(moment - now())
    return await work()
