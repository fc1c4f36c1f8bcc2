from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalelab.analysis.capacity_search import search
from scalelab.analysis.resampling import Recorded, replay
from scalelab.analysis.sequential import SUSTAINED, Criterion, Round, SequentialTest
from scalelab.definition.metrics import metric_of

CPU, TAIL, OF_PAY = "cpu_us_per_request", "ok_p95_ms", "cpu_us_per_request/pay"


def criteria(*keys, **facts):
    return {key: Criterion(metric_of(key), **facts) for key in keys}


CRITERIA = criteria(CPU, "goodput_rps", TAIL)


def rounds(count, noise, seed=1, keys=CRITERIA, **factors):
    """The machine drifts by 20% between rounds, for both sides alike."""
    random = Random(seed)

    def side(drift, scale):
        return {key: 100 * drift * scale.get(key, 1) * random.lognormvariate(0, noise) for key in keys}

    drifts = [random.uniform(1, 1.2) for _ in range(count)]
    return [Round(side(drift, {}), side(drift, factors), base_first=n % 2 == 0) for n, drift in enumerate(drifts)]


def played_out(played, judged=CRITERIA, accepted=None):
    test = SequentialTest(judged, 50, accepted or {})
    for one in played:
        test.add(one)
        if not test.next_turns:
            return test
    test.finish()
    return test


@pytest.mark.parametrize("noise", [0.01, 0.05])
def test_identical_code_raises_under_one_false_alarm_in_a_hundred_over_a_suite_and_all_looks(noise):
    suite = [Recorded(rounds(500, noise, seed), CRITERIA, round_s=6) for seed in range(5)]
    verdicts, _ = replay(suite, 570, 200, Random(1))
    assert verdicts["regression"] <= 2


def test_five_percent_is_caught_at_the_noise_of_a_pinned_round():
    verdicts, median_s = replay([Recorded(rounds(500, 0.011), CRITERIA, 6)], 120, 200, Random(1), slowdown=0.05)
    assert verdicts["regression"] >= 190
    assert median_s < 120


def test_a_replay_keeps_the_order_of_rounds_so_that_a_slow_spell_shows():
    spell = rounds(8, 0.002, cpu_us_per_request=1.1)
    verdicts, _ = replay([Recorded([*spell, *rounds(32, 0.002)], CRITERIA, 6)], 570, 200, Random(1))
    assert verdicts["regression"] >= 5


@pytest.mark.parametrize(
    ("played", "expected"),
    [
        (rounds(10, 0.005), "pass"),
        (rounds(10, 0.005, cpu_us_per_request=1.01), "pass"),
        (rounds(10, 0.001, cpu_us_per_request=0.9), "improvement"),
        (rounds(10, 0.005, goodput_rps=0.85), "regression"),
        (rounds(10, 0.2), "inconclusive"),
        (rounds(3, 0), "inconclusive"),
        ([], "inconclusive"),
    ],
)
def test_verdicts(played, expected):
    assert played_out(played).verdict == expected


@pytest.mark.parametrize("figure", ["goodput_rps", TAIL])
def test_goodput_or_a_tail_alone_neither_blocks_nor_passes_on_a_few_rounds(figure):
    played = rounds(6, 0.0001, **{figure: 0.5 if figure == "goodput_rps" else 2})
    assert (played_out(played[:5]).verdict, played_out(played).verdict) == ("inconclusive", "regression")


def test_an_accepted_slowdown_passes_and_a_larger_one_does_not():
    assert played_out(rounds(10, 0.005, cpu_us_per_request=1.2), accepted={CPU: 0.2}).verdict == "pass"
    assert played_out(rounds(10, 0.005, cpu_us_per_request=1.3), accepted={CPU: 0.2}).verdict == "regression"


@pytest.mark.parametrize(("figure", "base", "head"), [("db_queries_per_request", 0, 1), ("ok_share", 1, 0.995)])
def test_an_exact_count_needs_no_noise_to_regress(figure, base, head):
    played = [Round({figure: base}, {figure: head}, {figure: (5000, 5000)})] * 3
    assert played_out(played, criteria(figure)).verdict == "regression"


@pytest.mark.parametrize(("factor", "expected"), [(1, "pass"), (1.1, "regression")])
def test_what_comes_of_going_first_neither_blocks_nor_hides_a_change(factor, expected):
    played = rounds(10, 0.002, cpu_us_per_request=factor)
    for one in played:
        (one.base if one.base_first else one.head)[CPU] *= 1.3
    assert played_out(played).verdict == expected


def test_a_noisy_figure_is_waited_for_only_while_it_looks_worse():
    judged = criteria(CPU) | criteria(TAIL, patience=4)
    ends = {}
    for factor in (1, 5):
        tails = rounds(45, 0.3, **{TAIL: factor})
        pairs = zip(rounds(45, 0.001, keys=[CPU]), tails, strict=True)
        played = [Round(tail.base | cpu.base, tail.head | cpu.head) for cpu, tail in pairs]
        ends[factor] = played_out(played, judged)
    assert (ends[1].verdict, len(ends[1].rounds), ends[1].is_open(TAIL)) == ("pass", 4, True)
    assert ends[5].regressions == [TAIL]


def test_the_turn_of_a_request_that_looks_worse_goes_first():
    judged = criteria(CPU) | criteria(OF_PAY, turns=frozenset(["/pay"]), request="pay")
    assert played_out(rounds(1, 0.001, keys=judged), judged).next_turns == {SUSTAINED, "/pay"}
    assert played_out(rounds(1, 0.001, keys=judged, **{OF_PAY: 2}), judged).next_turns == {"/pay"}


@pytest.mark.parametrize(("base", "head", "expected"), [(95, 105, "regression"), (95, 99, "pass"), (101, 110, "pass")])
def test_a_claim_blocks_only_where_the_base_keeps_it(base, head, expected):
    judged = criteria("ok_p50_ms", bounds=(0, 100))
    assert played_out([Round({"ok_p50_ms": base}, {"ok_p50_ms": head})] * 6, judged).verdict == expected


@pytest.mark.parametrize(("head", "expected"), [(7, "pass"), (1.9, "pass"), (1.5, "regression")])
def test_an_accepted_slowdown_widens_a_claims_bounds(head, expected):
    played, judged = [Round({TAIL: 4}, {TAIL: head})] * 6, criteria(TAIL, bounds=(2, 100))
    assert played_out(played, judged, {TAIL: 0.08}).verdict == expected


def test_a_looser_tolerance_keeps_the_floor():
    played = [Round({"ok_p50_ms": 0.8}, {"ok_p50_ms": 1.4})] * 4
    assert played_out(played, criteria("ok_p50_ms", tolerance=0.5)).verdict == "pass"


@given(st.floats(1, 99_000))
def test_the_capacity_search_ends_within_five_percent_below_the_truth(truth):
    tried = []
    assert truth / 1.05 <= search(lambda rate: tried.append(rate) or rate <= truth) <= truth
    assert len(tried) <= 14


def test_the_capacity_search_ends_when_nothing_or_everything_holds():
    assert (search(lambda rate: False), search(lambda rate: True)) == (0, 100_000)
