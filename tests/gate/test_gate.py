import json
import math
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from driving import KNOWN_SERVER, ROOT, SCALELAB, alive, commit_all, eventually, git, scalelab
from scalelab.analysis import equal_speed
from scalelab.analysis.sequential import Criterion, Round
from scalelab.definition.metrics import metric_of
from scalelab.gate import suite
from scalelab.gate.accepted import accepted_shares, newly_accepted
from scalelab.gate.revisions import Checkout, ScratchCopy, copy_working_tree
from scalelab.gate.session import GateSession
from scalelab.stack.revision import Revision
from scalelab_lab.gate.repository import _is_installed

EXPERIMENT = f"""timing = "cpu"
[service]
command = [{json.dumps(sys.executable)}, "server.py", "burn", "20000"]
folder = ".."
ready = "/ready"
[load]
path = "/"
expect_text = "hello"
users = 2
duration_s = 0.4
warmup_s = 0
"""


@pytest.fixture
def repository(tmp_path):
    (tmp_path / "experiments").mkdir()
    (tmp_path / "experiments/api.toml").write_text(EXPERIMENT)
    shutil.copy(KNOWN_SERVER, tmp_path / "server.py")
    commit_all(tmp_path)
    return tmp_path


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_gross_regression_fails_though_the_change_loosens_its_own_gate(repository):
    edit(repository / "server.py", "int(sys.argv[2])", "8 * int(sys.argv[2])")
    loose = "\n".join(f"{key} = 1000" for key in ("cpu_us_per_request", "goodput_rps", "ok_p95_ms"))
    edit(repository / "experiments/api.toml", "[service]", f"[gate.tolerance_percent]\n{loose}\n[service]")
    edit(repository / "experiments/api.toml", 'path = "/"\nexpect_text = "hello"', 'path = "/ready"')
    before = git("status", "--porcelain", cwd=repository), git("diff", cwd=repository)
    done = scalelab(
        "gate", "--base=main", "--format=json", "--no-explain", "--html=results/.runs/gate.html", cwd=repository
    )
    findings = {one["figure"]: one for one in json.loads(done.stdout)["findings"]}
    assert done.returncode == 1
    assert findings["cpu_us_per_request"]["change_percent"] > 200
    assert findings["ok_share"]["new"] == 1
    assert "cpu_us_per_request, by round" in (repository / "results/.runs/gate.html").read_text()
    assert (git("status", "--porcelain", cwd=repository), git("diff", cwd=repository)) == before


def test_a_busy_closed_loop_is_judged_at_equal_speed_too(repository, workspace, tmp_path_factory, monkeypatch):
    # Other tests may be using the machine.
    monkeypatch.setattr(equal_speed, "MIN_BUSY_SHARE", 0)
    monkeypatch.setattr(equal_speed, "MAX_NEIGHBOURS_DIFFERENCE", math.inf)
    monkeypatch.chdir(repository)
    edit(repository / "server.py", "sum(range(int(sys.argv[2])))", "time.sleep(0.05)")
    checkout, logs = (
        Checkout(repository, git("rev-parse", "HEAD", cwd=repository).strip()),
        tmp_path_factory.mktemp("logs"),
    )
    [state] = GateSession(checkout, workspace, logs, budget_s=300).choose([])
    state.benchmark.prepare(workspace, logs, math.inf)
    rounds = (state.benchmark.run_round(workspace, number, logs, ["sustained", "mix"]) for number in range(3))
    # A limit of the harness is no round, and the gate too goes on to the next.
    base, head, *_ = next(one for one in rounds if isinstance(one, Round))
    assert base["goodput_rps@equal-speed"] == base["goodput_rps"]
    assert head["goodput_rps@equal-speed"] < base["goodput_rps"] / 2
    assert {"ok_p50_ms@equal-speed", "goodput_rps@equal-speed"} <= state.benchmark.criteria.keys()


def test_each_side_of_the_lab_runs_its_own_code_and_a_fast_wrong_answer_fails(tmp_path):
    copy = copy_working_tree(ROOT, tmp_path / "copy", history=False)
    commit_all(copy)
    edit(copy / "service/scalelab_service/shop/product_store.py", "LISTED = 50", "LISTED = 5")
    done = scalelab("gate", "--base=HEAD", "cached-read", "micro", "--tolerance=1000", "--format=json", cwd=copy)
    first, *micro = json.loads(done.stdout)["findings"]
    assert (done.returncode, first["verdict"]) == (1, "regression")
    assert first["note"].startswith("head: before the load")
    assert {"call_us/request", "call_us/circuit-breaker"} <= {one["figure"] for one in micro}


def test_a_missing_revision_or_a_shallow_clone_is_told_its_fix(repository, tmp_path_factory):
    done = scalelab("gate", "--base=origin/main", cwd=repository)
    assert (done.returncode, "git fetch origin" in done.stderr) == (2, True)
    commit_all(repository)
    shallow = tmp_path_factory.mktemp("shallow")
    git("clone", "--depth=1", repository.as_uri(), ".", cwd=shallow)
    done = scalelab("gate", "--base=HEAD~", cwd=shallow)
    assert (done.returncode, "git fetch --unshallow" in done.stderr) == (2, True)


def test_an_acceptance_counts_only_in_the_change_that_adds_it_and_never_for_wrong_answers(tmp_path):
    old = '{ benchmark = "api", percent = 50, reason = "TLS" }'
    (tmp_path / "base.toml").write_text(f"accepted = [{old}]")
    (tmp_path / "head.toml").write_text(f'accepted = [{old}, {{ benchmark = "api", percent = 8, reason = "audit" }}]')
    [added] = newly_accepted(tmp_path / "base.toml", tmp_path / "head.toml")
    assert accepted_shares([added], {key: Criterion(metric_of(key)) for key in ("cpu_us_per_request", "ok_share")}) == {
        "cpu_us_per_request": pytest.approx(0.08)
    }


def test_a_side_that_locks_other_packages_does_not_borrow_ours(tmp_path):
    assert _is_installed(ROOT / "requirements.txt")
    (tmp_path / "requirements.txt").write_text("falcon==1.0.0 \\\n")
    assert not _is_installed(tmp_path / "requirements.txt")


def test_micro_saves_results_and_keeps_pyperfs_own_files(tmp_path):
    done = scalelab("micro", "--testbed=here", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    arms = json.loads((tmp_path / "results/here/micro.json").read_text())["arms"]
    patterns = {path.stem.replace("_", "-") for path in ROOT.glob("service/*/patterns/[a-z]*.py")}
    assert {key.removeprefix("call_us/") for key in arms["after"]} == {*patterns, "request"}
    assert "call_us/request" in arms["before"]
    assert list(tmp_path.glob("results/.runs/*/micro/pyperf-1.json"))


def test_a_new_experiment_file_does_not_replace_the_bases_suite(tmp_path):
    base, head = (ScratchCopy(name, tmp_path / name, Revision()) for name in ("base", "head"))
    for tree in (base, head):
        (tree.root / "service/scalelab_service").mkdir(parents=True)
        shutil.copytree(ROOT / "bench/scalelab_lab/gate", tree.root / "bench/scalelab_lab/gate")
    (head.root / "experiments").mkdir()
    (head.root / "experiments/easy.toml").write_text(EXPERIMENT)
    names = [benchmark.name for benchmark in suite.Suite(Checkout(tmp_path, ""), base, head, Path()).choose([])]
    assert names == ["easy", "cached-read", "fulfillment", "storefront", "uncached-read", "micro"]


def test_a_service_outside_the_repository_is_refused(repository):
    edit(repository / "experiments/api.toml", 'folder = ".."', 'folder = "/usr"')
    done = scalelab("gate", "--base=main", cwd=repository)
    assert (done.returncode, "service.folder" in done.stderr) == (2, True)


def test_ctrl_c_ends_a_gate_whose_sides_are_still_starting(repository):
    edit(repository / "server.py", "MODE = ", "time.sleep(600)\nMODE = ")
    with subprocess.Popen([*SCALELAB, "gate", "--base=main"], cwd=repository, stderr=subprocess.PIPE) as gate:
        eventually(lambda: list(repository.glob("results/.runs/*/api/head/api-1.log")), 120)
        family = psutil.Process(gate.pid).children(recursive=True)
        gate.send_signal(signal.SIGINT)
        assert gate.wait(15) == 130
        assert b"Traceback" not in gate.stderr.read()
    eventually(lambda: not alive(family), within_s=5)


def test_calibrate_replays_the_rounds_that_it_recorded(repository):
    edit(repository / "experiments/api.toml", "duration_s = 0.4", "duration_s = 0.2")
    done = scalelab("calibrate", "--budget=30", "--testbed=here", cwd=repository)
    assert done.returncode == 0, done.stderr
    saved = json.loads((repository / "results/here/calibration/resampled.json").read_text())
    assert saved["recorded_rounds"]["api"] >= 4
    assert sum(saved["resampled"]["whole suite, identical code"]["verdicts"].values()) == 200
