from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalelab.analysis.capacity_search import search
from scalelab.analysis.resampling import Recorded, replay
from scalelab.analysis.sequential import Round, alpha_for, changes_in, overall

TOLERANCES = {"cpu_us_per_request": 0.05, "goodput_rps": 0.1, "ok_p95_ms": 0.25}


def rounds(count, noise, seed=1, **factors):
    """The machine drifts by 20% between rounds, for both sides alike."""
    random = Random(seed)

    def side(drift, scale):
        return {key: 100 * drift * scale.get(key, 1) * random.lognormvariate(0, noise) for key in TOLERANCES}

    return [Round(side(drift, {}), side(drift, factors)) for drift in (random.uniform(1, 1.2) for _ in range(count))]


def verdict(played, accepted=None):
    return overall(changes_in(played, TOLERANCES, alpha_for(3), accepted))


@pytest.mark.parametrize("noise", [0.01, 0.05])
def test_identical_code_raises_under_one_false_alarm_in_a_hundred_over_a_suite_and_all_looks(noise):
    suite = [Recorded(rounds(500, noise, seed), TOLERANCES, round_s=6) for seed in range(5)]
    verdicts, _ = replay(suite, 570, 500, Random(1))
    assert verdicts["regression"] <= 5


def test_five_percent_is_caught_at_the_noise_of_a_pinned_round():
    verdicts, median_s = replay([Recorded(rounds(500, 0.011), TOLERANCES, 6)], 120, 200, Random(1), slowdown=0.05)
    assert verdicts["regression"] >= 190
    assert median_s < 120


@pytest.mark.parametrize(
    ("played", "expected"),
    [
        (rounds(10, 0.005), "pass"),
        (rounds(10, 0.005, cpu_us_per_request=1.01), "pass"),
        (rounds(10, 0.005, cpu_us_per_request=0.9), "improvement"),
        (rounds(10, 0.005, goodput_rps=0.85), "regression"),
        (rounds(10, 0.2), "inconclusive"),
        (rounds(1, 0), "inconclusive"),
        ([], "inconclusive"),
    ],
)
def test_verdicts(played, expected):
    assert verdict(played) == expected


def test_an_accepted_slowdown_passes_and_a_larger_one_does_not():
    accepted = {"cpu_us_per_request": 0.2}
    assert verdict(rounds(10, 0.005, cpu_us_per_request=1.2), accepted) == "pass"
    assert verdict(rounds(10, 0.005, cpu_us_per_request=1.3), accepted) == "regression"


@pytest.mark.parametrize(("figure", "base", "head"), [("db_queries_per_request", 0, 1), ("ok_share", 1, 0.995)])
def test_an_exact_count_needs_no_noise_to_regress(figure, base, head):
    assert (
        overall(changes_in([Round({figure: base}, {figure: head}, (5000, 5000))] * 4, {figure: None}, alpha_for(40)))
        == "regression"
    )


@given(st.floats(1, 99_000))
def test_the_capacity_search_ends_within_five_percent_below_the_truth(truth):
    tried = []
    assert truth / 1.05 <= search(lambda rate: tried.append(rate) or rate <= truth) <= truth
    assert len(tried) <= 14


def test_the_capacity_search_ends_when_nothing_or_everything_holds():
    assert (search(lambda rate: False), search(lambda rate: True)) == (0, 100_000)
