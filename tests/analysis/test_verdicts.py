from random import Random

import pytest
from msgspec.structs import replace

from made_up import claim, trials
from scalelab.analysis.statistics import difference_interval, mean_interval
from scalelab.analysis.verdicts import summarise, verdict_of
from scalelab.errors import exit_for, worst
from scalelab.report.wording import claim_cells


def test_an_interval_is_students():
    assert mean_interval([9, 10, 11]) == pytest.approx((10, 10 - 4.3027 / 3**0.5, 10 + 4.3027 / 3**0.5), abs=1e-3)


def test_intervals_cover_the_truth_95_times_in_100():
    random = Random(1)
    draws = [([random.gauss(5, 1) for _ in range(4)], [random.gauss(7, 1) for _ in range(6)]) for _ in range(2000)]
    for truth, intervals in (
        (5, [mean_interval(old) for old, _ in draws]),
        (2, [difference_interval(*pair) for pair in draws]),
    ):
        assert sum(one.low <= truth <= one.high for one in intervals) / 2000 == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize(
    ("after", "stated", "verdict", "code"),
    [
        ([9, 10, 11], claim(at_most=20), "holds", 0),
        ([9, 10, 11], claim(at_most=10.5), "inconclusive", 4),
        ([9, 10, 11], claim(at_least=20), "refuted", 1),
        ([9, 10, 11], claim(over="before", at_most=0.2), "holds", 0),
        ([9, 10, 11], claim(arm="before", over="after", at_least=50), "refuted", 1),
        ([0, 0, 0], claim(arm="before", over="after", at_least=50), "inconclusive", 4),
        ([0, 0, 1], claim(at_most=0, every_trial=True), "refuted", 1),
        ([9, 10, 11], claim("failed_p95_ms", at_most=20), "inconclusive", 4),
        ([10, 10, None], claim(at_most=20), "inconclusive", 3),
        ([30, 30, None], claim(at_most=20, every_trial=True), "refuted", 1),
    ],
)
def test_a_claim_holds_only_when_its_whole_interval_does(after, stated, verdict, code):
    run = trials({"before": [100, 101, 99], "after": after}, [stated])
    summary = summarise(run)
    assert (summary.claims[0].verdict, exit_for(verdict_of(run, summary))) == (verdict, code)


def test_a_quick_run_judges_only_what_does_not_depend_on_timing():
    run = trials({"after": [30]}, [claim(at_most=20, timing=True), claim(at_most=20)], quick=True)
    assert [one.verdict for one in summarise(run).claims] == ["not judged", "refuted"]


def test_refuted_wins_over_invalid_and_invalid_over_inconclusive():
    mixed = (["passed", "inconclusive", "invalid", "refuted"], ["inconclusive", "invalid"], ["inconclusive"], [])
    assert [exit_for(worst(verdicts)) for verdicts in mixed] == [1, 3, 4, 0]


@pytest.mark.parametrize(
    ("figure", "value", "stated", "requests", "verdict", "needed"),
    [
        ("ok_share", 1, {"at_least": 0.9999}, 150, "inconclusive", 36_887),
        ("ok_share", 1, {"at_least": 0.9999, "every_trial": True}, 150, "inconclusive", 36_887),
        ("ok_share", 1, {"at_least": 0.9999}, 15_000, "holds", None),
        ("ok_share", 0.9, {"at_least": 0.9999}, 150, "refuted", None),
        ("ok_share", 0.992, {"at_least": 0.99}, 250, "inconclusive", None),
        ("failed_share", 0, {"at_most": 0.001}, 150, "inconclusive", 3688),
        ("ok_share", 1, {"at_least": 1}, 10, "holds", None),
        ("ok_share", 0.999, {"at_least": 1}, 1000, "refuted", None),
        ("ok_p99_ms", 5, {"at_most": 50}, 10, "inconclusive", 368),
        ("ok_p50_ms", 5, {"at_most": 50}, 10, "holds", None),
    ],
)
def test_trials_that_agree_are_no_surer_than_their_requests(figure, value, stated, requests, verdict, needed):
    run = trials({"after": [value] * 3}, [claim(figure, **stated)], figure, requests=requests)
    [judged] = summarise(run).claims
    assert (judged.verdict, judged.requests_needed) == (verdict, needed)


def test_a_broken_invariant_counts_in_a_trial_that_was_tried_again():
    stated = claim("duplicate_shipments", at_most=0, every_trial=True)
    run = trials({"after": [0, 0, 0]}, [stated], "duplicate_shipments")
    run.trials.insert(
        0, replace(run.trials[0], invalid="the generator fell behind", figures={"duplicate_shipments": 1})
    )
    assert summarise(run).claims[0].verdict == "refuted"


@pytest.mark.parametrize(
    ("figure", "value", "stated", "shown"),
    [("ok_share", 0.99967, {"at_least": 1}, "99.97%"), ("ok_p95_ms", 250.04, {"at_most": 250}, "250.04 ms")],
)
def test_a_value_has_enough_digits_to_tell_it_from_its_bound(figure, value, stated, shown):
    run = trials({"after": [value] * 3}, [claim(figure, every_trial=True, **stated)], figure)
    [judged] = summarise(run).claims
    assert (judged.verdict, claim_cells(run.metadata.claims[0], judged, run.metadata)[1]) == ("refuted", shown)
