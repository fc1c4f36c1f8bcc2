"""The real wrk and HAProxy, against servers whose true answer is known."""

import signal
import time

import pytest

from driving import own_service
from scalelab.analysis.figures import measure
from scalelab.definition.metrics import OUTCOMES, Figure
from scalelab.definition.reading import read_experiment
from scalelab.errors import CannotMeasure
from scalelab.hosts import reaper
from scalelab.load import limits, wrk
from scalelab.load.generator import Needs
from scalelab.load.plan import make_plan
from scalelab.load.recording import Recording
from scalelab.run.trial import Driver, with_retries
from scalelab.stack.stack import Stack, StackOptions


@pytest.fixture
def start(workspace, tmp_path):
    def start(mode, load, more=""):
        (tmp_path / "known.toml").write_text(own_service(mode, load=f"warmup_s = 0\n{load}", more=more))
        return Stack(workspace, read_experiment(tmp_path / "known.toml").arms[0], StackOptions(tmp_path))

    return start


@pytest.fixture
def check(start, monkeypatch):
    def check(mode, load, more="", **truth):

        def observe():
            with start(mode, load, more) as stack:
                return Driver(stack).observe(stack.arm, seed=1)

        # These figures are held to within a few milliseconds, so the harness must own up to a shorter pause.
        monkeypatch.setattr(limits, "MAX_PAUSE_S", 0.02)
        evidence = with_retries(observe).evidence
        figures = measure(evidence, map(Figure, [*truth, *(f"{name}_share" for name in OUTCOMES)]), {}).values
        assert sum(figures[f"{name}_share"] for name in OUTCOMES) == pytest.approx(1)
        assert {name: figures.get(name) for name in truth} == truth
        return evidence.history

    return check


def near(value):
    """A busy machine adds real latency, and never takes any away."""
    return pytest.approx(value * 1.025 + 9, abs=value * 0.075 + 11)


def test_two_latencies_mixed(check):
    check(
        "mixed",
        "rate_rps = 200\nduration_s = 2",
        requests=400,
        ok_p50_ms=near(100),
        ok_p95_ms=near(500),
        ok_p99_ms=near(500),
    )


def test_a_stall_counts_for_every_request_that_was_due_in_it_even_with_too_few_connections(check):
    load = "rate_rps = 100\nduration_s = 4\nconnections = 5"
    check("stall", load, ok_share=1, ok_p95_ms=near(800), ok_p99_ms=near(960))


def test_instant_503s_are_rejections_and_not_goodput(check):
    check(
        "shed",
        "rate_rps = 200\nduration_s = 1",
        rejected_share=0.75,
        goodput_rps=pytest.approx(50, abs=2),
        rejected_p50_ms=near(1),
    )


@pytest.mark.parametrize("mode", ["reset", "cut"])
def test_resets_are_failures_and_do_not_hurry_the_schedule(check, mode):
    history = check(
        mode, "rate_rps = 100\nduration_s = 2\ndeadline_ms = 200", requests=200, failed_share=0.2, ok_share=0.8
    )
    assert (history.sent_s > history.due_s - 0.003).all()


def test_a_hang_times_out_and_has_no_latency(check):
    check("hang", "rate_rps = 50\nduration_s = 1\ndeadline_ms = 300", timed_out_share=1, goodput_rps=0, ok_p50_ms=None)


def test_requests_that_find_no_connection_are_unsent(check):
    load = "rate_rps = 100\nduration_s = 1\ndeadline_ms = 300\nconnections = 1"
    check("hang", load, requests=100, failed_share=0, unsent_share=pytest.approx(0.95, abs=0.02))


def test_a_fallback_is_degraded_and_a_wrong_body_is_a_failure(check):
    check("degraded", "rate_rps = 100\nduration_s = 0.5", degraded_share=0.5, ok_share=0.5)
    check("wrong", 'rate_rps = 100\nduration_s = 0.5\nexpect_text = "hello"', failed_share=0.5, ok_share=0.5)


def test_a_reply_that_repeats_is_searched_again_for_a_text_that_changes(start):
    load = """rate_rps = 100
duration_s = 0.5
expect_text = "{key}"
keys = { count = 2, distribution = "sweep" }"""
    with start("one", load) as stack:
        history = Driver(stack).observe(stack.arm, seed=1).evidence.history
    assert (history.ended("ok") == (history.key == 1)).all()


def test_haproxys_own_503_is_a_failure(check):
    kill = '[[faults]]\naction = "kill"\ntarget = "api-1"'
    check("echo", "rate_rps = 100\nduration_s = 0.5", kill, failed_share=1, rejected_share=0)


def test_users_think_and_come_and_go_in_stages(check):
    stages = "{users = 10, duration_s = 1}, {users = 2, duration_s = 1}, {users = 6, duration_s = 1}"
    check("echo", f"think_ms = 100\nstages = [{stages}]", requests=pytest.approx(172, abs=17), ok_share=1)


def test_text_from_the_file_arrives_as_it_was_written(start, tmp_path):
    load = 'rate_rps = 10\nduration_s = 0.2\nmethod = "put"\n'
    load += """headers = { X-Note = '"]] $(id) %s' }\nbody = "é\\n\\u0000]]{n}\""""
    with start("echo", load) as stack:
        Driver(stack).observe(stack.arm, seed=1)
    last = (tmp_path / "api-1.log").read_text().splitlines()[-1]
    assert last.startswith("b'PUT / HTTP/1.1")
    assert 'x-note: "]] $(id) %s' in last
    assert last.endswith(r"\r\n\r\n\xc3\xa9\n\x00]]2'")


def test_a_generator_that_is_held_up_makes_the_trial_invalid(start, workspace, tmp_path):
    with start("echo", "rate_rps = 100\nduration_s = 1.5") as stack:
        plan = make_plan(stack.arm.load, 1)
        to = wrk.Destination(stack.port, tmp_path, tmp_path / "sessions", tmp_path)
        with Recording(workspace, plan, to, Needs()) as recording:
            time.sleep(0.2)
            reaper.signal_group(recording.wrk.pid, signal.SIGSTOP)
            time.sleep(0.6)
            reaper.signal_group(recording.wrk.pid, signal.SIGCONT)
            while not recording.is_over():
                time.sleep(0.05)
            assert "fell behind" in recording.finish().limit.reason


def test_a_broken_script_is_an_error_and_not_an_empty_success(start, tmp_path, monkeypatch):
    (tmp_path / "lua").mkdir()
    (tmp_path / "lua/recorder.lua").write_text("function init() os.exit(0) end")
    monkeypatch.setattr(wrk.resources, "files", lambda package: tmp_path)
    with start("echo", "rate_rps = 10\nduration_s = 0.2") as stack, pytest.raises(CannotMeasure, match="did not begin"):
        Driver(stack).observe(stack.arm, seed=1)


def test_a_process_that_dies_unasked_makes_the_trial_invalid(start):
    with (
        start("echo", "rate_rps = 10\nduration_s = 5") as stack,
        pytest.raises(CannotMeasure, match="api-1 was killed"),
    ):
        Driver(stack, lambda _: reaper.signal_group(stack.processes["api-1"].pid, signal.SIGKILL)).observe(stack.arm, 1)


def test_a_cold_first_request_may_miss_the_deadline(check):
    check("mixed", "rate_rps = 10\nduration_s = 0.5\ndeadline_ms = 400", ok_share=1)
