from random import Random

import pytest

from made_up import claim, trials
from scalelab.analysis.comparison import compare
from scalelab.analysis.rule import Samples, change_of, judge
from scalelab.analysis.statistics import Interval
from scalelab.definition.metrics import METRICS
from scalelab.report.changes import finding_of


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
    assert judge(Interval(*worsening), tolerance=5) == judgement


def run(value, probe_us=100, cpu_share=1, **fields):
    values = value if isinstance(value, list) else [value, value * 1.002, value * 1.004]
    return trials({"after": values}, machine=probe_us and (probe_us, cpu_share), **fields)


@pytest.mark.parametrize(
    ("figure", "old", "new", "probe_us", "cpu_share", "judgement"),
    [
        ("ok_p95_ms", 100, 150, 100, 0.01, "regression"),
        ("ok_p95_ms", 100, 105, 100, 0.01, "pass"),
        ("ok_p95_ms", 2.7, 11.6, 150, 1, "regression"),
        ("ok_p95_ms", 4, 7.3, 200, 1, "inconclusive"),
        ("ok_p95_ms", 4, 7.3, 100, 1, "regression"),
        pytest.param("ok_p95_ms", 200, 260, 200, 0.02, "regression", id="a slow day does not stretch a wait"),
        ("cpu_us_per_request", 100, 1000, 200, 0.1, "regression"),
        ("cpu_us_per_request", 100, 110, 100, 0.1, "regression"),
        ("cpu_us_per_request", 100, 180, 200, 0.1, "inconclusive"),
        ("call_us", 100, 63, 60, 1, "pass"),
        ("call_us", 100, 63, 100, 1, "improvement"),
        ("goodput_rps", 1000, 600, 200, 1, "inconclusive"),
        ("goodput_rps", 1000, 400, 200, 1, "regression"),
        ("goodput_rps", 1000, 600, 50, 1, "regression"),
        ("memory_mb", 100, 150, 200, 1, "regression"),
        ("ok_share", 0.99, 0.7, 400, 1, "regression"),
    ],
)
def test_a_move_counts_unless_the_measured_drift_explains_it(figure, old, new, probe_us, cpu_share, judgement):
    comparison = compare(run(old, 100, cpu_share, figure=figure), run(new, probe_us, 1, figure=figure))
    assert [one.change.judgement for one in comparison.figures] == [judgement]
    assert comparison.verdict == ("regression" if judgement == "regression" else "passed")


@pytest.mark.parametrize(
    ("figure", "new", "verdict"),
    [
        ("ok_p95_ms", [140, 200, 400], "inconclusive"),
        ("ok_p95_ms", [100, 200, 260], "passed"),
        ("ok_p50_ms", [100, 200, 260], "inconclusive"),
        ("ok_p50_ms", [100, 101, 260], "passed"),
    ],
)
def test_a_large_but_noisy_move_is_no_pass(figure, new, verdict):
    assert compare(run([99, 100, 101], figure=figure), run(new, figure=figure)).verdict == verdict


@pytest.mark.parametrize(("new", "verdict"), [(63, "passed"), (102, "passed"), (150, "inconclusive")])
def test_drift_that_was_not_measured_decides_nothing_and_excuses_nothing(new, verdict):
    comparison = compare(run(100, None, figure="call_us"), run(new, figure="call_us"))
    assert (comparison.verdict, comparison.figures[0].moved) == (verdict, False)


def test_a_figure_that_no_claim_uses_is_compared_on_its_own_testbed_alone():
    stated = {"claims": [claim("ok_share", at_least=0.99)]}
    assert compare(run(20, **stated), run(200, **stated)).verdict == "regression"
    assert compare(run(20, **stated), run(200, testbed="there", **stated)).verdict == "measured"


def test_across_testbeds_only_what_is_not_cpu_bound_is_compared():
    assert compare(run(100), run(150, testbed="there")).verdict == "regression"
    assert not compare(run(100, timing="cpu"), run(150, testbed="there", timing="cpu")).figures


def test_an_arm_is_comparable_while_its_workload_is_the_same():
    assert compare(run(100), run(150, definition="d2")).verdict == "regression"
    other = compare(run(100), run(150, definition="d2", workload="w2"))
    assert (other.figures, other.not_comparable) == ([], ["the definition of arm `after` changed"])


@pytest.mark.parametrize("figure", ["memory_mb", "cpu_us_per_request", "shard_reads_per_request"])
def test_a_figure_whose_meaning_changed_is_not_compared_with_its_old_values(figure):
    comparison = compare(run(400, figure=figure, schema_version=1), run(130, figure=figure))
    assert (comparison.figures, "another meaning" in comparison.not_comparable[0]) == ([], True)


@pytest.mark.parametrize("seed", range(20))
def test_a_rows_columns_agree_with_its_change(seed):
    random = Random(seed)
    old, new = (Samples([random.lognormvariate(3, 1) for _ in range(5)]) for _ in range(2))
    row = finding_of("api", change_of("ok_p95_ms", METRICS["ok_p95_ms"], old, new, 0.05, paired=bool(seed % 2)))
    assert row.new / row.old == pytest.approx(1 + row.change_percent / 100, rel=0.015)
