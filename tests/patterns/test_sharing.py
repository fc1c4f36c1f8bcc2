import asyncio
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fake_time import at, now, simulate
from scalelab_service.patterns.lease import Lease
from scalelab_service.patterns.refresh_ahead import RefreshAhead
from scalelab_service.patterns.shared_reads import PATIENCE_S, SharedReads
from scalelab_service.patterns.single_flight import SingleFlight


class Source:
    """Answers with the time at which it was asked."""

    def __init__(self, failures=0, takes_s=1):
        self.calls, self.failures, self.takes_s = 0, failures, takes_s

    async def __call__(self, *_):
        self.calls += 1
        asked_at = now()
        await asyncio.sleep(self.takes_s)
        if self.calls <= self.failures:
            raise OSError
        return asked_at

    async def read_all(self, keys):
        asked_at = await self()
        return [(key, asked_at) for key in keys]


def together(*makers):
    async def main():
        return await asyncio.gather(*(make() for make in makers), return_exceptions=True)

    return simulate(main())


def test_callers_share_a_flight_and_a_later_one_gets_a_new_one():
    run = partial(SingleFlight().run, "key", Source())
    assert together(*(partial(at, moment, run) for moment in (0, 0.5, 0.9, 2))) == [0, 0, 0, 2]


@pytest.mark.parametrize(
    ("share", "fresh"),
    [
        (lambda s: partial(SingleFlight().run, "k", s), 3),
        (lambda s: partial(SharedReads(s.read_all, now).read, "k"), ("k", 3)),
    ],
)
def test_shared_work_outlives_its_first_caller_and_a_failure_is_not_remembered(share, fresh):
    run = share(Source(failures=1))

    async def impatient():
        async with asyncio.timeout(0.5):
            await run()

    async def patient():
        return await run()

    gave_up, failed, later = together(impatient, patient, partial(at, 3, run))
    assert (type(gave_up), type(failed), later) == (TimeoutError, OSError, fresh)


@given(st.lists(st.tuples(st.integers(0, 50), st.sampled_from("abcde")), min_size=1, max_size=40))
def test_a_shared_read_gives_its_own_keys_value_and_was_never_sent_before_its_reader_asked(readers):
    source = Source(takes_s=0.01)
    read = SharedReads(source.read_all, now).read
    answers = together(*(partial(at, ms / 1000, partial(read, key)) for ms, key in readers))
    for (ms, key), (answered_key, sent_at) in zip(readers, answers, strict=True):
        assert answered_key == key
        assert ms / 1000 - 1e-9 <= sent_at <= ms / 1000 + 0.01001
    assert source.calls <= 7


def test_newcomers_do_not_wait_out_a_stuck_read():
    read = partial(SharedReads(Source().read_all, now).read, "key")
    moments = [n / 200 for n in range(100)]
    answers = together(*(partial(at, moment, read) for moment in moments))
    assert (
        max(sent_at - moment for moment, (_, sent_at) in zip(moments[:90], answers, strict=False)) <= 1.5 * PATIENCE_S
    )


class Store:
    def __init__(self, held_until=0, failures=0):
        self.held_until, self.value, self.source = held_until, None, Source(failures)

    async def acquire(self, name, ttl_s):
        if now() < self.held_until:
            return False
        self.held_until = now() + ttl_s
        return True

    async def release(self, name):
        self.held_until = 0

    async def look(self):
        return self.value

    async def work(self):
        self.value = await self.source()
        return self.value

    def read(self):
        return Lease(2, now, asyncio.sleep).run(self, "key", self.look, self.work)


@given(st.lists(st.floats(0, 5), min_size=1, max_size=20))
def test_a_lease_lets_exactly_one_do_the_work(moments):
    store = Store()
    assert len(set(together(*(partial(at, moment, store.read) for moment in moments)))) == 1
    assert store.source.calls == 1


def test_when_the_holder_has_died_one_waiter_takes_over_as_the_lease_expires():
    store = Store(held_until=2)
    assert together(store.read, store.read, store.read) == [pytest.approx(2, abs=0.05)] * 3
    assert store.source.calls == 1


def test_a_waiter_that_never_gets_the_lease_goes_on_in_the_end():
    assert together(Store(held_until=1e9).read) == [pytest.approx(4, abs=0.05)]


def test_a_failed_holder_frees_the_lease_at_once():
    store = Store(failures=1)
    failed, second = together(store.read, store.read)
    assert (type(failed), second) == (OSError, pytest.approx(1, abs=0.05))


def test_a_refresh_runs_once_at_a_time_near_the_end_and_survives_a_failure():
    source, refresh = Source(failures=1), RefreshAhead(2, now)

    async def main():
        for _ in range(40):
            await asyncio.sleep(0.25)
            if refresh.is_due(expires_at=10.4):
                refresh.start("key", source)
            assert source.calls == 0 or now() > 8.4

    simulate(main())
    assert source.calls == 2
