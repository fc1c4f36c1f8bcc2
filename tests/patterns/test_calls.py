import asyncio
from functools import partial
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fake_time import now, simulate
from scalelab_service.patterns.fan_out import fan_out
from scalelab_service.patterns.hedging import Hedging


async def call(seconds, fails=False):
    await asyncio.sleep(seconds)
    if fails:
        raise OSError
    return seconds


def others():
    return asyncio.all_tasks() - {asyncio.current_task()}


@given(st.lists(st.tuples(st.sampled_from([1, 3, 7, 100]), st.booleans()), min_size=1, max_size=4), st.booleans())
def test_fan_out_gives_what_came_in_time_and_leaves_nothing_running(specs, parallel):
    ends = [seconds if parallel else sum(s for s, _ in specs[: n + 1]) for n, (seconds, _) in enumerate(specs)]

    async def main():
        calls = {str(n): partial(call, *spec) for n, spec in enumerate(specs)}
        return set(await fan_out(calls, 7.5, OSError, parallel=parallel)), now(), others()

    answered = {str(n) for n, (_, fails) in enumerate(specs) if not fails and ends[n] < 7.5}
    assert simulate(main()) == (answered, min(7.5, max(ends)), set())


def hedged(durations, may_hedge=lambda: True):
    """Trains on reads of 10 ms, then makes one whose attempts take `durations`."""

    async def main():
        hedging = Hedging(may_hedge, now)
        for _ in range(100):
            await hedging.read(partial(call, 0.01))
        attempts, began_at = iter(durations), now()
        await hedging.read(lambda: call(*next(attempts)))
        assert not others()
        return round(now() - began_at, 6), len(durations) - len(list(attempts))

    return simulate(main())


@pytest.mark.parametrize(
    ("durations", "took_s", "calls"),
    [
        ([(0.01,), (0.01,)], 0.01, 1),
        ([(0.5,), (0.01,)], 0.021, 2),
        ([(0.015,), (0.5,)], 0.015, 2),
        ([(0.5,), (0.5,), (0.01,)], 0.5, 2),
        ([(0.5,), (0.001, True)], 0.5, 2),
    ],
)
def test_a_slow_read_is_sent_once_more_and_the_loser_is_cancelled(durations, took_s, calls):
    assert hedged(durations) == (took_s, calls)


def test_no_hedge_goes_out_without_budget():
    asked = []
    assert hedged([(0.5,), (0.01,)], may_hedge=lambda: asked.append(1)) == (0.5, 1)
    assert len(asked) == 5


def test_about_one_read_in_twenty_is_hedged():
    random, sent = Random(1), []

    def attempt():
        sent.append(random.uniform(0.1, 1))
        return call(sent[-1])

    async def main():
        hedging = Hedging(lambda: True, now)
        for _ in range(2000):
            await hedging.read(attempt)

    simulate(main())
    assert 1.03 < len(sent) / 2000 < 1.07
