from random import Random

import pytest

from made_up import claim, trials
from scalelab.analysis.comparison import compare
from scalelab.analysis.statistics import Interval, difference_interval, judge_change, mean_interval
from scalelab.analysis.verdicts import exit_code, summarise
from scalelab.errors import Exit, worst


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
    ("worsening", "judgement"),
    [
        ((3, 1, 5), "regression"),
        ((2, 1, 3), "pass"),
        ((3, -1, 7), "inconclusive"),
        ((2, 0.1, 6), "inconclusive"),
        ((0, -5, 5), "pass"),
        ((-3, -5, -1), "improvement"),
    ],
)
def test_the_one_rule(worsening, judgement):
    assert judge_change(Interval(*worsening), tolerance=5) == judgement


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
    assert (summary.claims[0].verdict, exit_code(run, summary)) == (verdict, code)


def test_a_quick_run_judges_only_what_does_not_depend_on_timing():
    run = trials({"after": [30]}, [claim(at_most=20, timing=True), claim(at_most=20)], quick=True)
    assert [one.verdict for one in summarise(run).claims] == ["not judged", "refuted"]


def test_refuted_wins_over_invalid_and_invalid_over_inconclusive():
    assert [worst(map(Exit, codes)) for codes in ([0, 4, 3, 1], [4, 3, 0], [0, 4], [])] == [1, 3, 4, 0]


def compared(old, new, new_fields=None, **shared):
    claims = [claim(over="before", at_most=0.5)]
    sides = [{"before": [1000, 1001, 1002], "after": [x, x + 0.1, x + 0.2]} for x in (old, new)]
    return compare(trials(sides[0], claims, **shared), trials(sides[1], claims, **shared, **(new_fields or {})))


def test_a_worse_delay_bound_figure_and_its_ratio_are_regressions():
    comparison = compared(100, 150)
    assert [change.arm for change in comparison.moved] == ["after", "after over before"]
    assert comparison.regressed
    assert not compared(150, 100).regressed


@pytest.mark.parametrize(("bound", "doubt"), [({"at_most": 500}, True), ({"at_least": 1}, False)])
def test_a_noisy_rise_is_no_doubt_where_the_claim_wants_a_failure_shown(bound, doubt):
    old, new = (trials({"after": values}, [claim(**bound)]) for values in ([70, 100, 130], [110, 150, 190]))
    assert (compare(old, new).exit is Exit.INCONCLUSIVE) == doubt


def test_a_move_within_the_tolerance_or_of_a_few_milliseconds_is_none():
    assert not compared(100, 105).moved
    assert not compared(1, 2.5).moved


@pytest.mark.parametrize(
    ("old", "new", "fails"), [(4, 7.3, False), (4, 13, False), (25, 36, False), (4, 15, True), (25, 46, True)]
)
def test_a_latency_that_a_slow_day_explains_is_a_suspicion_and_so_is_its_ratio(old, new, fails):
    comparison = compared(old, new)
    assert [(change.suspicion, change.may_be_drift) for change in comparison.moved] == [(not fails, not fails)] * 2
    assert comparison.exit is (Exit.REFUTED if fails else Exit.PASSED)


def test_a_cpu_bound_ratio_fails_when_it_is_surely_worse_and_not_when_it_is_noisy():
    def run(after):
        return trials({"before": [1000] * 3, "after": after}, [claim(over="before", at_most=0.5)], timing="cpu")

    assert compare(run([70, 100, 130]), run([110, 150, 190])).exit is Exit.PASSED
    assert compared(100, 150, timing="cpu").exit is Exit.REFUTED


def test_a_cpu_bound_figure_is_a_suspicion_and_is_not_compared_across_testbeds():
    assert [change.suspicion for change in compared(100, 150, timing="cpu").moved] == [True, False]
    assert not compared(100, 150, {"testbed": "there"}, timing="cpu").changes
    assert compared(100, 150, {"testbed": "there"}).regressed


def test_another_definition_is_not_comparable():
    comparison = compared(100, 150, {"definition": "d2"})
    assert (comparison.changes, comparison.not_comparable) == ([], ["its definition changed"])


def test_a_figure_that_no_claim_uses_is_compared_on_its_own_testbed():
    old, new = ({"after": [x, x * 1.03, x * 0.97]} for x in (20, 200))
    stated = [claim("ok_share", at_least=0.99)]
    [change] = compare(trials(old, stated), trials(new, stated)).moved
    assert (change.judgement, change.claimed) == ("regression", False)


def test_a_large_but_noisy_move_is_inconclusive_and_not_a_pass():
    stated = [claim(at_most=1000)]
    comparison = compare(trials({"after": [99, 100, 101]}, stated), trials({"after": [150, 200, 260]}, stated))
    assert (comparison.moved, comparison.exit) == ([], Exit.INCONCLUSIVE)
