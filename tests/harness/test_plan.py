import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalelab.definition.workload import Keys, Load, Request, Stage
from scalelab.load.plan import make_plan
from scalelab.load.schedule import joins_and_leaves_s

stages = st.lists(st.tuples(st.floats(0.1, 3), st.integers(0, 200), st.booleans()), min_size=1, max_size=5)


@given(stages)
def test_each_stage_gets_the_arrivals_under_its_curve_in_order(specs):
    load = Load(path="/", warmup_s=0, stages=tuple(Stage(duration_s=s, rate_rps=r, ramp=ramp) for s, r, ramp in specs))
    due_s, start_s, level = make_plan(load, 1).joins_s, 0, 0
    assert (np.diff(due_s) > 0).all()
    for duration_s, rate, ramp in specs:
        first_half = (start_s <= due_s) & (due_s < start_s + duration_s / 2)
        mean_rate = (3 * level + rate) / 4 if ramp else rate
        assert first_half.sum() == pytest.approx(mean_rate * duration_s / 2, abs=1.01)
        start_s, level = start_s + duration_s, rate


@given(stages)
def test_users_reach_each_stages_number_by_its_end(specs):
    load = Load(path="/", warmup_s=0, stages=tuple(Stage(duration_s=s, users=n, ramp=ramp) for s, n, ramp in specs))
    (joins_s, leaves_s), end_s = joins_and_leaves_s(load), 0
    for duration_s, users, _ in specs:
        end_s += duration_s
        assert (joins_s < end_s).sum() - (leaves_s < end_s).sum() == users


def planned(seed=1, **fields):
    return make_plan(Load(**{"path": "/{key}", "rate_rps": 1000, "duration_s": 20, "warmup_s": 0} | fields), seed)


def test_the_seed_settles_the_plan():
    assert (planned(1).key == planned(1).key).all()
    assert (planned(1).key != planned(2).key).any()


def test_poisson_gaps_vary_as_much_as_they_average():
    gaps_s = np.diff(planned(arrivals="poisson").joins_s)
    assert (gaps_s.mean(), gaps_s.std()) == pytest.approx((0.001, 0.001), rel=0.05)


@pytest.mark.parametrize(
    ("keys", "shares"),
    [
        (Keys(count=4), [0.25] * 4),
        (Keys(count=3, distribution="zipf"), [6 / 11, 3 / 11, 2 / 11]),
        (Keys(count=2, hot_share=0.8), [0.9, 0.1]),
    ],
)
def test_keys_follow_their_distribution(keys, shares):
    assert np.bincount(planned(keys=keys).key)[1:] / 20_000 == pytest.approx(shares, abs=0.015)


def test_the_mix_follows_its_weights_and_a_duplicate_is_the_same_request():
    mix = (Request(path="/a"), Request(path="/{n}/{key}", weight=3, duplicate_share=0.2))
    plan = planned(path="", requests=mix)
    orders = list(zip(plan.number[plan.flow == 1], plan.key[plan.flow == 1], strict=True))
    assert len(orders) / 20_000 == pytest.approx(0.75, abs=0.015)
    assert len(set(orders)) == len({number for number, _ in orders}) == pytest.approx(0.8 * len(orders), rel=0.02)
