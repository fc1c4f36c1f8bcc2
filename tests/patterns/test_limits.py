import asyncio
import heapq
from collections import deque
from contextlib import suppress
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fake_time import Clock, at, now, simulate
from scalelab_service.patterns.adaptive_limit import AdaptiveLimit
from scalelab_service.patterns.backoff import Backoff
from scalelab_service.patterns.concurrency_limit import ConcurrencyLimit, Overloaded
from scalelab_service.patterns.rate_limit import LocalCounter, RateLimit
from scalelab_service.patterns.retry_budget import RetryBudget

times = st.floats(0, 3)


@given(st.lists(st.tuples(times, times, times), max_size=30))
def test_the_limit_is_never_passed_and_cancellation_leaks_no_slot(calls):
    limit = ConcurrencyLimit(3)

    async def call(start, work_s, patience_s):
        await asyncio.sleep(start)
        with suppress(Overloaded, TimeoutError):
            async with asyncio.timeout(patience_s):
                with limit:
                    assert limit.in_flight <= 3
                    await asyncio.sleep(work_s)

    async def main():
        await asyncio.gather(*(call(*one) for one in calls))

    simulate(main())
    assert limit.in_flight == 0
    with limit, limit, limit, pytest.raises(Overloaded), limit:
        pass


def granted_at(moments, limiters):
    async def main():
        waits = [await at(moment, limiters[n % len(limiters)].wait_s) for n, moment in enumerate(moments)]
        return [moment for moment, wait_s in zip(moments, waits, strict=True) if not wait_s]

    return simulate(main())


@given(st.lists(times, max_size=120), st.integers(1, 20), st.integers(2, 9))
def test_a_shared_count_keeps_every_span_within_the_rate_plus_the_burst(moments, rate, burst):
    count = LocalCounter().count
    granted = granted_at(sorted(moments), [RateLimit(rate, burst, count, now) for _ in range(3)])
    for first, start in enumerate(granted):
        for calls, end in enumerate(granted[first:], 1):
            assert calls <= rate * (end - start) + burst + 1e-6


def test_a_counter_in_each_replica_spends_a_quota_each():
    moments = [n / 1000 for n in range(1, 999)]
    assert len(granted_at(moments, [RateLimit(40, 10, LocalCounter().count, now) for _ in range(3)])) == 120


@given(st.integers(1, 5000), st.floats(0, 10), st.integers())
def test_backoff_is_capped_and_never_sooner_than_asked(failures, retry_after_s, seed):
    delay_s = Backoff(0.05, 2, Random(seed)).delay_s(failures, retry_after_s)
    assert retry_after_s <= delay_s <= retry_after_s + min(2, 0.05 * 2 ** min(failures - 1, 20))


def test_backoff_spreads_over_its_whole_range():
    backoff = Backoff(0.05, 2, Random(1))
    assert {int(backoff.delay_s(4) * 10) for _ in range(200)} == {0, 1, 2, 3}


@given(st.lists(st.integers(0, 3), max_size=400))
def test_retries_stay_within_the_budget_over_any_stretch(wanted):
    budget = RetryBudget(0.1)
    for _ in range(1000):
        budget.earn()
    spent = 0
    for retries in wanted:
        budget.earn()
        spent += sum(budget.spend() for _ in range(retries))
    assert min(sum(wanted), 10) <= spent <= 10 + 0.1 * len(wanted)


def overload(phases, seed):
    """A dependency with a queue, under constant overload. Each phase is (seconds, calls at once, seconds a call).

    Returns, for the last 2 s of each, the share of capacity used and p95 in unloaded latencies.
    """
    clock, random = Clock(), Random(seed)
    limit, queue, serving, results = AdaptiveLimit(clock), deque(), [], []
    for duration_s, capacity, work_s in phases:
        end_at, latencies = clock.now + duration_s, []
        while clock.now < end_at:
            clock.now += 0.001
            while serving and serving[0][0] <= clock.now:
                _, started_at, in_flight = heapq.heappop(serving)
                limit.observe(started_at, in_flight)
                latencies += [clock.now - started_at] * (clock.now > end_at - 2)
            if random.random() < 0.55 and len(queue) + len(serving) < limit.limit:
                queue.append((clock.now, len(queue) + len(serving) + 1))
            while queue and len(serving) < capacity:
                heapq.heappush(serving, (clock.now + work_s * random.uniform(1, 1.02), *queue.popleft()))
        results.append(
            (len(latencies) / 2 / (capacity / work_s), sorted(latencies)[len(latencies) * 95 // 100] / work_s)
        )
    return results


@pytest.mark.parametrize("seed", range(12))
def test_the_adaptive_limit_follows_capacity_up_and_down(seed):
    for used, p95 in overload([(3.5 + seed / 2, 8, 0.1), (3.5, 40, 0.1), (4.5, 8, 0.1)], seed):
        assert used >= 0.85
        assert p95 < 2.5


def test_it_learns_that_a_dependency_has_become_slower_for_good():
    _, (used, p95) = overload([(5, 20, 0.05), (12, 20, 0.2)], 1)
    assert used >= 0.8
    assert p95 < 2.5


def test_it_does_not_creep_up_with_its_own_queue():
    [(_, p95)] = overload([(200, 8, 0.1)], 1)
    assert p95 < 2.5


def test_a_limit_that_is_never_reached_does_not_move():
    clock = Clock()
    limit = AdaptiveLimit(clock)
    before = limit.limit
    for n in range(1000):
        started_at, clock.now = clock.now, clock.now + (0.01, 0.5)[n // 50 % 2]
        limit.observe(started_at, 1)
    assert limit.limit == before


def test_a_permit_that_comes_after_its_window_is_not_used():
    async def slow_count(window):
        await asyncio.sleep(0.2)
        return 1

    assert simulate(RateLimit(500, 50, slow_count, now).wait_s()) > 0


@given(times)
def test_a_caller_far_within_the_quota_never_waits_though_its_count_crosses_a_windows_end(moment):
    async def count(window):
        await asyncio.sleep(0.02)
        return 1

    assert simulate(at(moment, RateLimit(500, 50, count, now).wait_s)) == 0
