from collections import Counter
from random import Random

import pytest

from scalelab.analysis.equal_speed import TWIN, Conditions, EqualSpeedTest, criteria_for, is_needless, with_twins
from scalelab.analysis.sequential import SUSTAINED, Criterion, Round
from scalelab.definition.metrics import CPU, metric_of

GOODPUT, P50, P99, SUSTAINED_CPU = "goodput_rps", "ok_p50_ms", "ok_p99_ms", f"{CPU}@sustained"
CRITERIA = {
    CPU: Criterion(metric_of(CPU), turns=frozenset(["mix"])),
    SUSTAINED_CPU: Criterion(metric_of(CPU), 0.25, patience=4),
    GOODPUT: Criterion(metric_of(GOODPUT)),
    P50: Criterion(metric_of(P50)),
    P99: Criterion(metric_of(P99), patience=4),
}


def side(slowness=1, busy=0.9, cpu_us=1000, at_full_rate=1):
    sustained_us = cpu_us * slowness * at_full_rate
    goodput = busy * 1e6 / sustained_us
    return {CPU: cpu_us, SUSTAINED_CPU: sustained_us, GOODPUT: goodput, P50: 50_000 / goodput, P99: 99_000 / goodput}


def met(slower=1, neighbours=0):
    return {
        "base": Conditions(0, [0.9, 0.1], [100, 100]),
        "head": Conditions(neighbours, [0.9, 0.1], [100 * slower, 100]),
    }


def gate(seed, noise, *, twins=True, busy=0.9, at_full_rate=1):
    """The machine's speed differs by `noise` between the sides' sustained turns. The probes are out by 5%."""
    random, criteria = Random(seed), dict(CRITERIA)
    test = EqualSpeedTest(criteria, 50)

    def off(spread):
        return random.lognormvariate(0, spread / 2**0.5)

    while len(test.rounds) < 17 and test.next_turns:
        before, after = off(noise), off(noise)
        base = side(before, 0.9 * off(0.02), 1000 * off(0.01))
        played = Round(base, side(after, busy * off(0.02), 1000 * off(0.01), at_full_rate))
        criteria |= criteria_for(CRITERIA, played, SUSTAINED_CPU) if twins else {}
        test.add(with_twins(played, criteria, SUSTAINED_CPU, met(after / before * random.lognormvariate(0, 0.05))))
    return test


def verdicts(noise, **change):
    return Counter(gate(seed, noise, **change).verdict for seed in range(100))


def test_identical_code_passes_on_a_machine_that_is_too_noisy_for_goodput_itself():
    assert verdicts(0.15, twins=False)["pass"] < 60
    assert verdicts(0.15)["pass"] >= 93


def test_a_wait_that_costs_over_the_tolerance_is_caught_there():
    found = verdicts(0.15, busy=0.9 * 0.88)
    assert found["regression"] >= 95 and not found["pass"]


@pytest.mark.parametrize(("noise", "cost", "most_passes"), [(0.03, 1.12, 0), (0.15, 1.12, 5), (0.15, 1.18, 0)])
def test_a_cost_that_comes_only_at_the_full_rate_does_not_pass_for_a_slower_machine(noise, cost, most_passes):
    assert verdicts(noise, at_full_rate=cost)["pass"] <= most_passes


@pytest.mark.parametrize("cold_cost", [0.6, 1.6])
def test_a_cold_cost_that_no_user_waits_for_is_no_slowdown_and_no_gain(cold_cost):
    played = Round(side(), side() | {SUSTAINED_CPU: 1000 * cold_cost})
    criteria = {key: one for key, one in CRITERIA.items() if key != SUSTAINED_CPU}
    test = EqualSpeedTest(criteria | criteria_for(criteria, played, SUSTAINED_CPU))
    for _ in range(6):
        test.add(with_twins(played, test.criteria, SUSTAINED_CPU, met()))
    assert (test.verdict, is_needless(test, P50 + TWIN)) == ("pass", True)


@pytest.mark.parametrize(("slownesses", "expected"), [((0.7, 1.5), "pass"), ((0.8, 1.9), "inconclusive")])
def test_a_twin_and_probes_that_agree_do_not_pass_a_figure_that_was_measured_beyond_its_tolerance(slownesses, expected):
    test = EqualSpeedTest(CRITERIA | criteria_for(CRITERIA, Round(side(), side()), SUSTAINED_CPU))
    for slowness in slownesses * 2:
        test.add(with_twins(Round(side(), side(slowness)), test.criteria, SUSTAINED_CPU, met(slowness ** (1 / 0.89))))
    assert test.verdict == expected


def test_a_twin_keeps_the_changes_own_cost_and_loses_the_machines():
    played = Round(side(), side(slowness=1.5, cpu_us=1250))
    criteria = criteria_for(CRITERIA, played, SUSTAINED_CPU)
    assert {key: one.turns for key, one in criteria.items()} == {
        key + TWIN: {SUSTAINED, "mix"} for key in (GOODPUT, P50)
    }
    base, head, *_ = with_twins(played, criteria, SUSTAINED_CPU, met())
    assert [head[key] / base[key] for key in criteria] == pytest.approx([0.8, 1.25])
    assert with_twins(played, criteria, SUSTAINED_CPU, met(neighbours=0.3)) == played


def test_a_system_that_mostly_waits_has_no_twins():
    assert not criteria_for(CRITERIA, Round(side(busy=0.3), side()), SUSTAINED_CPU)
