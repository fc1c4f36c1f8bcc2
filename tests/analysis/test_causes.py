from pathlib import Path
from random import Random
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalelab.analysis.causes import (
    Function,
    costs_between,
    grown_functions,
    grown_statements,
    is_waiting,
    without_literals,
)
from scalelab.definition.metrics import metric_of
from scalelab.profiling.stacks import Places, from_perf
from scalelab.report.causes import flame_graph


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("SELECT a1 FROM t2 WHERE id IN ($1, $2,\n $3) /* user=ann */", "SELECT a1 FROM t2 WHERE id IN (?)"),
        ("INSERT INTO t VALUES ($1, $2), ($3, $4) -- ann", "INSERT INTO t VALUES (?)"),
        ('SELECT "it\'s 1", $x$ann$x$, 1.5', 'SELECT "it\'s 1", ?'),
    ],
)
def test_a_statement_loses_its_literals_comments_and_lengths_of_lists(statement, expected):
    assert without_literals(statement) == expected


@given(st.text())
def test_no_text_literal_is_left(text):
    quoted = text.replace("'", "''")
    assert without_literals(f"SELECT '{quoted}' FROM t") == "SELECT ? FROM t"


def test_statements_are_matched_by_text_and_counted_per_request():
    before = [("SELECT a WHERE b IN ($1)", 5, 5, 1.0), ("SELECT c", 1, 1, 1.0)]
    old = costs_between(before, [("SELECT a WHERE b IN ($1)", 15, 15, 2.0), ("SELECT c", 11, 11, 2.0)], 10)
    new = costs_between([], [("SELECT a WHERE b IN ($1, $2)", 210, 210, 2.0), ("SELECT c", 10, 10, 1.1)], 10)
    [change] = grown_statements("list", old, new)
    assert (change.old.calls, change.new.calls, change.grown) == (1, 21, ["calls", "rows"])


MAIN, PLANTED, LIBRARY = (
    Function("main", "a.py", True),
    Function("planted", "a.py", True),
    Function("dumps", "j.py", False),
)


def profile(random, planted_share=0.0):
    """Each slice has spells of its own, which a count of samples alone would take for a change."""
    usual = [(MAIN, Function(f"f{number}", "a.py", True)) for number in range(40)]
    return [
        {stack: random.uniform(0.5, 1.5) / 40 for stack in usual}
        | {(MAIN, PLANTED, LIBRARY): planted_share * random.uniform(0.8, 1.2)}
        for _ in range(6)
    ]


def test_a_planted_function_comes_before_the_library_that_it_calls_and_identical_profiles_show_next_to_nothing():
    random = Random(1)
    assert [one.name for one in grown_functions(profile(random), profile(random, 0.05))[:2]] == ["planted", "dumps"]
    assert sum(bool(grown_functions(profile(random), profile(random))) for _ in range(100)) <= 10


def test_a_flame_graphs_boxes_lie_within_their_callers():
    random = Random(1)
    boxes = {box.name: box for box in flame_graph(profile(random), profile(random, 0.25))}
    assert (boxes["main"].share, boxes["planted"].old_share) == (pytest.approx(1), 0)
    assert boxes["planted"].left + boxes["planted"].share == pytest.approx(1)
    assert (boxes["dumps"].left, boxes["dumps"].depth) == (boxes["planted"].left, 2)


def test_a_node_function_has_one_name_however_it_was_compiled_and_on_whichever_side():
    def functions(side, mark):
        frames = [
            f"JS:{mark}GET /a file:///w/{side}/app/server.js:{len(side + mark)}:13 (/tmp/perf-1.map)",
            f"JS:^ /w/{side}/app/node_modules/pg/index.js:2:51 (/tmp/perf-1.map)",
            "node::Start(int) (/usr/bin/node)",
        ]
        [[stack]] = from_perf("".join(f"\t 7f9 {one}\n" for one in frames), Places(Path(f"/w/{side}/app"), Path("/w")))
        return stack

    assert functions("base", "*") == functions("head", "")
    assert functions("base", "~") == (
        ("node::Start(int)", "node", False),
        ("(anonymous)", "pg/index.js", False),
        ("GET /a", "server.js", True),
    )


@pytest.mark.parametrize(
    ("added", "expected"),
    [
        ({"ok_p50_ms": 100, "cpu_us_per_request": 2000}, True),
        ({"ok_p95_ms": 100}, True),
        ({"ok_p50_ms": 20, "ok_p95_ms": 300, "cpu_us_per_request": 9000}, False),
        ({"memory_mb": 50}, False),
    ],
)
def test_waits_are_profiled_where_cpu_time_cannot_account_for_the_latency(added, expected):
    assert (
        is_waiting(SimpleNamespace(metric=metric_of(key), old=1, new=1 + one) for key, one in added.items()) == expected
    )
