"""`[metrics.NAME]`, the saved histories, and examples of broken invariants."""

import json
import re

import pytest

from projects import LOOSE, SHORT
from scalelab.results.runs import new_run_folder, newest_first

CONNECT = 'import psycopg\ndatabase = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)\n'
CREATE = 'database.execute("CREATE TABLE charges (order_id text)")'
CHARGE = 'database.execute("INSERT INTO charges VALUES (%s)", [path[1:]])\n'
DOUBLE_CHARGES = """
[metrics.double_charges]
sql = "SELECT count(*) - count(DISTINCT order_id) FROM charges"
example = "SELECT order_id FROM charges GROUP BY 1 HAVING count(*) > 1"
[[claims]]
metric = "double_charges"
at_most = 0
"""
PAGE = """
    if path == "/metrics":
        page = f'# TYPE jobs_total counter\\njobs_total{{state="done"}} {500 + 3 * done}\\njobs_total{{state="x"}} 7\\n'
        return reply(body=f"{page}# TYPE depth_total gauge\\ndepth_total 4\\n".encode())
    globals()["done"] += 1
"""


def charging(project, twice="", more=""):
    project.server(f'{CHARGE}if path == "/{twice}": {CHARGE}return reply(body=b"thanks")', CONNECT + CREATE)
    project.experiment(service='needs = ["postgres"]', more=DOUBLE_CHARGES + more, path="/order-{n}")


def test_a_broken_invariant_is_refuted_with_its_requests_and_a_new_claim_needs_no_new_run(project):
    charging(project, twice="order-2")
    done = project.run()
    assert done.returncode == 1, done.stderr
    example = r"`order-2`\n  at 0\.010 s: GET /order-2\n    at \S+ s it was told 200 \(ok\) thanks\n\n"
    assert re.search(example, done.stdout), done.stdout
    assert "order-2" not in "".join(path.read_text() for path in project.root.glob("results/here/*"))
    assert project.scalelab("report").returncode == 0

    project.edit("experiments/api.toml", "at_most = 0", 'at_most = 1\n[[claims]]\nmetric = "requests"\nat_least = 30')
    project.write("server.py", "raise SystemExit")
    again = project.scalelab("analyse", "api")
    assert (again.returncode, again.stdout.count("holds")) == (0, 2), again.stderr
    project.edit("experiments/api.toml", "DISTINCT order_id", "order_id")
    assert project.scalelab("analyse", "api").returncode == 2


def test_the_gate_blocks_a_broken_invariant_though_the_change_drops_it(project):
    charging(project, more=LOOSE)
    project.edit("experiments/api.toml", "example =", "per_request = true\nexample =")
    project.commit()
    charging(project, twice="order-2")
    project.edit("experiments/api.toml", DOUBLE_CHARGES, "")
    code, findings, said = project.gate()
    assert (code, "it breaks the claim" in findings["replies"]["note"], "GET /order-2" in said) == (1, True, True), said


def test_the_gate_refuses_a_change_on_which_the_bases_metric_cannot_be_read(project):
    charging(project)
    project.commit()
    project.experiment()
    code, _, said = project.gate()
    assert (code, "Keep a metric of that name" in said) == (2, True)


def test_the_time_that_a_queue_takes_to_drain_is_a_figure(project):
    project.server('open("asked", "w") if number else None')
    worker = json.dumps(
        [
            "sh",
            "-c",
            "echo 1 > left; until [ -e asked ]; do sleep 0.02; done; sleep 2.5; echo 0 > 0; mv 0 left; sleep 600",
        ]
    )
    tables = f'[processes.worker]\ncommand = {worker}\n[metrics.left]\ncommand = ["cat", "left"]\ndrain_s = 30'
    project.experiment(more=tables)
    found = project.figures()
    assert (found["left"], found["drain_s"] > 0.5) == (0, True)


def test_prometheus_counters_count_their_increase_over_all_replicas_and_gauges_their_last_value(project):
    project.server(PAGE, "done = 0")
    tables = """[settings]
        replicas = 2
        [metrics.jobs]
        prometheus = 'jobs_total{state="done"}'
        [metrics.jobs_each]
        prometheus = "jobs_total"
        per_request = true
        [metrics.depth]
        prometheus = "depth_total"
        [metrics.mistyped]
        prometheus = 'jobs_total{state="dnoe"}'
        [metrics.balance]
        command = ["sh", "-c", "echo warning >&2; echo -2.5"]
    """
    project.experiment(more=tables)
    found = project.figures()
    assert [found.get(name) for name in ("jobs", "jobs_each", "depth", "mistyped", "balance")] == [90, 3, 8, None, -2.5]


def test_a_counter_that_a_restart_has_reset_is_missing(project):
    project.server(PAGE, "done = 0")
    tables = '[metrics.jobs]\nprometheus = "jobs_total"\n[metrics.clock]\ncommand = ["date", "+%s"]\nincrease = true\n'
    restart = '[[faults]]\naction = "restart"\ntarget = "api-1"\nat_s = 0.1'
    project.experiment("rate_rps = 20\nduration_s = 2.5", more=f"{tables}{restart}")
    assert {"jobs", "clock"}.isdisjoint(project.figures())


@pytest.mark.parametrize(
    ("metric", "expected", "said"),
    [
        ('sql = "SELECT nonsense"', 3, "query of the metric `mine` failed"),
        ('sql = "SELECT 0; SELECT 1"', 3, "query of the metric `mine` failed"),
        ('sql = "SELECT 1\\n"\nexample = "SELECT nonsense"', 1, "example gave nothing"),
        ('sql = "VALUES (0), (1)"', 3, "did not give one number"),
        ('sql = "SELECT sum(1) WHERE false"', 4, "it gave no value"),
        ('command = ["true"]', 3, "did not give one number"),
        ('command = ["sh", "-c", "echo 0; exit 1"]', 3, "metric-mine exited with code 1"),
        ('prometheus = "jobs"', 3, "gave no Prometheus page"),
    ],
)
def test_a_metric_that_cannot_be_read_is_never_zero(project, metric, expected, said):
    tables = f'[metrics.mine]\n{metric}\n[[claims]]\nmetric = "mine"\nat_most = 0'
    project.experiment(SHORT, 'needs = ["postgres"]' if "sql" in metric else "", tables)
    done = project.run("--quick")
    assert (done.returncode, said in done.stderr) == (expected, True), done.stderr


def test_a_broken_invariant_of_the_lab_shows_an_example(project):
    experiment = """
        [load]
        method = "POST"
        path = "/api/fulfillments"
        body = '{"order_id": "A-{key}", "items": [{"product_id": 1, "quantity": 2}]}'
        keys = { count = 1 }
        expect_status = [201, 202]
        rate_rps = 4
        duration_s = 1
        warmup_s = 0
        [[claims]]
        metric = "duplicate_shipments"
        at_most = 0
    """
    project.write("experiments/api.toml", experiment)
    done = project.run("--quick")
    assert (done.returncode, "order A-1 was shipped 3 time(s)" in done.stdout) == (1, True), done.stdout + done.stderr
    assert done.stdout.count("it was told 201") == 2


def test_old_runs_are_removed_from_the_oldest_but_not_one_in_use_nor_the_users_files(tmp_path, monkeypatch):
    monkeypatch.setenv("SCALELAB_KEEP_MB", "1")
    in_use = new_run_folder(tmp_path)
    names = ["20000101T000000Z-run-a", "notes", "29990101T000000Z-gate-b"]
    for folder in (in_use, *(tmp_path / ".runs" / name for name in names)):
        folder.mkdir(exist_ok=True)
        (folder / "history.json").write_text(json.dumps("x" * 600_000))
    new = new_run_folder(tmp_path)
    assert [folder.name for folder in newest_first(tmp_path)] == [names[2], new.name, in_use.name]
    assert (tmp_path / ".runs/notes").exists()
