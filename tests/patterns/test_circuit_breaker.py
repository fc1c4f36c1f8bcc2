import asyncio
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fake_time import Clock
from scalelab_service.patterns.circuit_breaker import BreakerPolicy, CircuitBreaker, CircuitOpen, State

POLICY = BreakerPolicy(slow_call_s=1, window_calls=10, minimum_calls=4, open_s=5, probes=2)


class Bench:
    def __init__(self):
        self.clock = Clock()
        self.breaker = CircuitBreaker(POLICY, self.clock)

    def begin(self):
        call = self.breaker.call()
        call.__enter__()
        return call

    def end(self, call, error=None):
        call.__exit__(error and type(error), error, None)

    def calls(self, outcomes):
        for outcome in outcomes:
            call = self.begin()
            self.clock.now += outcome == "s"
            self.end(call, OSError() if outcome == "x" else None)
        return self

    def half_open(self):
        self.calls("xxxx").clock.now += POLICY.open_s
        return self


@pytest.mark.parametrize(
    ("outcomes", "state"),
    [
        ("xxx", State.CLOSED),
        ("..xx", State.OPEN),
        ("...xx", State.CLOSED),
        ("." * 100 + "xxxxx", State.OPEN),
        ("..x" * 30, State.CLOSED),
        ("ssss", State.OPEN),
        ("sss.", State.CLOSED),
    ],
)
def test_it_opens_on_the_failed_or_slow_share_of_a_full_enough_window(outcomes, state):
    assert Bench().calls(outcomes).breaker.state is state


def test_it_refuses_until_its_time_is_up():
    bench = Bench().calls("xxxx")
    bench.clock.now += POLICY.open_s - 0.01
    with pytest.raises(CircuitOpen):
        bench.begin()


@pytest.mark.parametrize(
    ("probes", "state"), [("..", State.CLOSED), (".", State.HALF_OPEN), (".x", State.OPEN), ("s", State.OPEN)]
)
def test_every_probe_must_be_good(probes, state):
    assert Bench().half_open().calls(probes).breaker.state is state


def test_a_cancelled_probe_gives_its_place_back():
    bench = Bench().half_open()
    probes = [bench.begin(), bench.begin()]
    with pytest.raises(CircuitOpen):
        bench.begin()
    bench.end(probes[0], asyncio.CancelledError())
    bench.end(probes[1])
    assert bench.calls(".").breaker.state is State.CLOSED


def test_an_outcome_from_an_earlier_state_is_ignored():
    bench = Bench()
    straggler = bench.begin()
    assert bench.half_open().breaker.state is State.HALF_OPEN
    bench.end(straggler, OSError())
    assert bench.breaker.state is State.HALF_OPEN


@given(st.lists(st.sampled_from(["begin", "begin", "ok", "fail", "cancel", "wait"]), max_size=80))
def test_after_any_history_probes_are_bounded_and_it_can_close_again(steps):
    bench, calls = Bench().half_open(), []
    for step in steps:
        if step == "begin":
            with suppress(CircuitOpen):
                calls.append(bench.begin())
        elif step == "wait":
            bench.clock.now += 3
        elif calls:
            bench.end(calls.pop(), {"ok": None, "fail": OSError(), "cancel": asyncio.CancelledError()}[step])
    while calls:
        bench.end(calls.pop())
    bench.clock.now += POLICY.open_s
    if bench.breaker.state is State.HALF_OPEN:
        for _ in range(10):
            with suppress(CircuitOpen):
                calls.append(bench.begin())
        assert 1 <= len(calls) <= POLICY.probes
        while calls:
            bench.end(calls.pop())
    assert bench.breaker.state is State.CLOSED
