import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalelab.analysis.history import History
from scalelab.definition.hosts import read_hosts
from scalelab.definition.workload import Keys, Load, Request, Sessions, Stage
from scalelab.errors import BadInput
from scalelab.load.plan import make_plan
from scalelab.load.splitting import merged, split
from scalelab.remote.pickling import read_answer

MIX = (Request(path="/{key}/{n}", name="a", session=True, duplicate_share=0.3), Request(path="/{n}", name="b"))


def arrivals_in(plans):
    return sorted(row for plan in plans for row in zip(plan.flow, plan.key, plan.number, plan.session, strict=True))


@given(st.integers(1, 9), st.integers(1, 12), st.integers(1, 300), st.integers(0, 99))
def test_the_parts_of_an_open_loop_are_the_whole_plan_and_share_no_session(generators, sessions, rate, seed):
    load = Load(requests=MIX, sessions=Sessions(path="/", count=sessions), rate_rps=rate, duration_s=1)
    whole = make_plan(load, seed)
    parts = split(whole, generators)
    assert arrivals_in(parts) == arrivals_in([whole])
    assert sorted(np.concatenate([part.joins_s for part in parts])) == whole.joins_s.tolist()
    assert all(one % part.part.of == part.part.number for part in parts for one in part.session if one >= 0)


@given(st.integers(1, 9), st.lists(st.tuples(st.integers(0, 30), st.booleans()), max_size=5))
def test_no_part_of_a_closed_loop_loses_a_user_that_it_lacks_or_has_more_than_its_connections(generators, levels):
    stages = tuple(Stage(duration_s=1, users=users, ramp=ramp) for users, ramp in [(3, False), *levels])
    whole = make_plan(Load(path="/", stages=stages, think_ms=100), 1)
    parts = split(whole, generators)
    assert sum(len(part.joins_s) for part in parts) == len(whole.joins_s)
    assert sum(part.connections for part in parts) == whole.connections
    for part in parts:
        changes = sorted([*((at, 1) for at in part.joins_s), *((at, -1) for at in part.leaves_s)])
        present = np.cumsum([step for _, step in changes])
        assert 0 <= present.min() <= present.max() <= part.connections


def test_a_stated_number_of_connections_stays_one_queue():
    parts = split(make_plan(Load(path="/", rate_rps=100, duration_s=1, connections=5), 1), 3)
    assert [part.connections for part in parts] == [5]


def test_each_part_of_a_closed_loop_has_the_whole_mix_in_proportion_to_its_users():
    load = Load(path="/{key}/{n}", keys=Keys(count=2, distribution="sweep"), users=3, duration_s=1)
    two_users, one_user = split(make_plan(load, 1), 2)
    assert len(two_users.key) == pytest.approx(2 * len(one_user.key), abs=2)
    assert [two_users.key.mean(), one_user.key.mean()] == pytest.approx([1.5, 1.5], abs=0.03)
    assert len(split(make_plan(Load(requests=MIX, sessions=Sessions(path="/"), users=4, duration_s=1), 1), 2)) == 1


def test_a_merged_history_keeps_each_flows_steps_together_and_each_body_with_its_request():
    def history(flow_due_s, numbers):
        column = np.array(numbers)
        return History(*[column] * 10, {len(numbers) - 1: b"%d" % numbers[-1]}, flow_due_s=np.array(flow_due_s))

    whole = merged([history([0, 0, 2, 2], [1, 2, 7, 8]), history([0, 0, 1, 1], [3, 4, 5, 6])])
    assert (whole.number.tolist(), whole.bodies) == ([1, 2, 3, 4, 5, 6, 7, 8], {7: b"8", 5: b"6"})


def test_a_hosts_answer_can_hold_only_data():
    assert read_answer(pickle.dumps(np.arange(3)), None).tolist() == [0, 1, 2]
    with pytest.raises(pickle.UnpicklingError):
        read_answer(pickle.dumps(print), None)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"me@b"', '"-oProxyCommand=x"', "ssh"),
        ('"192.0.2.2"', '"0.0.0.0"', "the one address"),
        ('"192.0.2.2"', '"b.example"', "an IP address"),
        ('["load"]', '["stores"]', "Only one host"),
        ('["load"]', '["lod"]', "Did you mean `load`"),
        ("[hosts.a]", 'ssh_config = "gone"\n[hosts.a]', "is not a file"),
    ],
)
def test_a_bad_hosts_file_names_its_fault(tmp_path, old, new, message):
    text = (
        '[hosts.a]\nssh="a"\naddress="::1"\nruns=["stores"]\n[hosts.b]\nssh="me@b"\naddress="192.0.2.2"\nruns=["load"]'
    )
    (tmp_path / "hosts.toml").write_text(text.replace(old, new))
    with pytest.raises(BadInput, match=message):
        read_hosts(tmp_path / "hosts.toml")
