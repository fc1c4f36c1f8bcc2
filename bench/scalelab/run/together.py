"""Work on several sides at once, and know whose fault a failure is."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from scalelab.errors import CannotMeasure
from scalelab.load.generator import StartBarrier
from scalelab.run.trial import Driver


class SideFailed(Exception):
    def __init__(self, side: str, error: CannotMeasure) -> None:
        self.side, self.error = side, error


@contextmanager
def blaming(side: str) -> Iterator[None]:
    try:
        yield
    except CannotMeasure as error:
        raise SideFailed(side, error) from None


def on_both[T](jobs: Mapping[str, Callable[[], T]]) -> dict[str, T]:
    pool = ThreadPoolExecutor()
    running = {side: pool.submit(job) for side, job in jobs.items()}
    # Not `with`: after Ctrl-C it would wait for the jobs, which end once their processes have been ended.
    pool.shutdown()
    # If both sides fail, the fault is not the change's.
    if "base" in running:
        running["base"].result()
    return {side: job.result() for side, job in running.items()}


def at_once[T](drivers: Mapping[str, Driver], job: Callable[[Driver, StartBarrier], T]) -> dict[str, T]:
    """The loads that the job starts with the barrier begin at the same instant."""
    barrier = StartBarrier(len(drivers))

    def blamed(side: str) -> T:
        with blaming(side):
            return job(drivers[side], barrier)

    return on_both({side: partial(blamed, side) for side in drivers})
