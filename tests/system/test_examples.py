"""The Django and Node examples, as their users run them."""

import json
import re
import signal
import subprocess

import pytest

from driving import ROOT, SCALELAB, eventually, scalelab
from projects import Project
from scalelab.gate.revisions import copy_working_tree
from scalelab.hosts.ports import Ports
from scalelab.monitoring.dashboard import GENERAL_ROWS
from scalelab.monitoring.monitor import query


def example(name, folder):
    return Project(copy_working_tree(ROOT / "examples" / name, folder / name, history=False))


def figures(project, name):
    done = project.scalelab("run", name, "--quick")
    assert done.returncode == 0, done.stdout + done.stderr
    [path] = project.root.glob(f"results/.runs/*/*/{name}.json")
    arms = json.loads(path.read_text())["arms"]
    return {arm: {key: one["value"] for key, one in own.items()} for arm, own in arms.items()}


@pytest.mark.parametrize("name", ["django", pytest.param("node", marks=pytest.mark.node)])
def test_a_killed_worker_charges_twice_only_without_idempotency_keys(tmp_path, name):
    project = example(name, tmp_path)
    # So that the worker is in the middle of a charge when it is killed, however slow the machine is.
    mock, old = ("payments_mock.py", "time.sleep(ANSWER_S)") if name == "django" else ("payments-mock.js", "sleep(50)")
    first_waits = {
        "django": "time.sleep(30 * (len(ledger.read_text().splitlines()) == 1))",
        "node": "sleep(++globalThis.calls === 1 ? 30000 : 0)",
    }
    project.edit(mock, old, first_waits[name])
    if name == "node":
        project.edit(mock, "const keys", "globalThis.calls = 0;\nconst keys")
    found = figures(project, "killed-worker")
    assert (found["before"]["double_charges"] >= 1, found["after"]["double_charges"]) == (True, 0)


def test_a_slow_payment_api_holds_up_only_the_arm_that_calls_it_in_the_request(tmp_path):
    found = figures(example("django", tmp_path), "slow-payments")
    assert found["before"]["ok_p99_ms"] > 1000 > found["after"]["ok_p50_ms"]


def test_the_live_lab_runs_around_a_users_service(tmp_path):
    project, output = example("django", tmp_path), tmp_path / "up.txt"
    with Ports() as ports:
        command = [*SCALELAB, "up", "library", f"--port={ports.reserve()}"]

    def run(*words):
        done = scalelab(*words, cwd=project.root)
        assert done.returncode == 0 or "Do not trust" in done.stderr, done.stderr
        return done.stdout

    def unpaid():
        return int(run("psql", "-Atc", "SELECT count(*) FROM library_loan WHERE NOT paid"))

    with output.open("w") as file, subprocess.Popen(command, cwd=project.root, stdout=file) as up:
        try:
            eventually(lambda: "The lab is up" in output.read_text() or up.poll() is not None, 200)
            prometheus = int(re.search(r"Prometheus: +http://127.0.0.1:(\d+)", output.read_text())[1])
            run("fault", "kill", "worker")
            run("fault", "slow", "postgres", "--delay-ms=1")
            assert re.search(r"ok_share +(100|9\d)", run("load", "--duration=3", "--deadline-ms=20000"))
            assert unpaid() > 0
            run("fault", "heal")
            eventually(lambda: unpaid() == 0)
            assert "POST /charges" in run("logs", "payments")
            assert run("set", "replicas=2") == "replicas = 2\n"
            eventually(lambda: query(prometheus, "scalelab_process_memory_bytes"))
            assert re.search(r"ok_share +(100|9\d)", run("load", "--duration=3", "--deadline-ms=20000"))
            queries = [one for row in GENERAL_ROWS.values() for panel in row for one in panel.series.values()]
            assert [one for one in queries if not query(prometheus, f"max_over_time(({one})[2m:1s])")] == []
            eventually(lambda: re.search(r"2xx .* CPU api-1 .* worker .* calls payments", output.read_text()))
        finally:
            up.send_signal(signal.SIGINT)
    assert up.returncode == 0
