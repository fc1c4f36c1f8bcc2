import numpy as np
import pytest

from scalelab.analysis.evidence import Evidence
from scalelab.analysis.figures import MEASURES, measure
from scalelab.analysis.history import FAILED, OK, REJECTED, Books, Counter, History
from scalelab.definition.metrics import METRICS, Figure
from scalelab.definition.workload import Load


def figure(metric, rows, window=None, **evidence):
    """A row is (due, done, outcome, replica, key)."""
    due, done, outcome, replica, key = map(np.array, zip(*rows, strict=True))
    zeros = np.zeros(len(due), dtype=int)
    history = History(due, due, done, outcome, zeros, replica, zeros, key, zeros, zeros - 1)
    wanted = Figure(metric, "phase" if window else None)
    load = Load(path="/", rate_rps=1, duration_s=10)
    return measure(Evidence(load, history, replicas=2, **evidence), [wanted], {"phase": window}).get(wanted.key)


ROWS = [(-1.0, 0.5, OK, 1, 1), (1, 3, OK, 1, 2), (1.5, 1.501, REJECTED, 2, 1), (4, 4.1, FAILED, 0, 2), (5, 6, OK, 1, 2)]


@pytest.mark.parametrize(
    ("metric", "window", "value"),
    [
        ("goodput_rps", None, 0.3),
        ("goodput_rps", (0, 2), 0.5),
        ("ok_share", None, 0.5),
        ("ok_p50_ms", (0, 2), 2000),
        ("rejected_p50_ms", None, pytest.approx(1)),
        ("degraded_p95_ms", None, None),
        ("recovery_s", (3, 10), 1),
        ("recovery_s", (4.5, 10), 0),
        ("replica_share_spread", None, pytest.approx(1 / 3)),
        ("moved_keys_share", (-2, 10), 0.5),
    ],
)
def test_shares_go_by_when_a_request_was_due_and_rates_by_when_it_ended(metric, window, value):
    assert figure(metric, ROWS, window) == value


def test_queries_are_grouped_into_bursts_and_peaks():
    at_s = np.arange(-1, 10.01, 0.1).round(1)
    total = sum(size * (at_s >= moment) for moment, size in ((-0.5, 7), (2, 1), (2.2, 2), (6, 5)))
    counters = {"queries:postgres": Counter(at_s, total)}
    assert figure("db_queries_per_burst", ROWS, counters=counters) == 4
    assert figure("db_queries_peak_per_s", ROWS, counters=counters) == 5
    assert figure("db_queries_per_request", ROWS, counters=counters) == 8 / 5


def test_a_checker_with_nothing_to_check_gives_no_figure_and_so_no_pass():
    assert [figure(name, ROWS) for name in ("repeated_writes", "stale_reads", "false_failures")] == [None] * 3
    assert figure("repeated_writes", ROWS, books=Books(price_changes=[(1, 5.0), (1, 6.0), (1, 5.0)])) == 1


def test_every_metric_of_a_load_has_a_measure():
    assert set(MEASURES) == set(METRICS) - {"call_us"}
