"""Changes that the gate must not pass."""

import sys
import time

from projects import LOOSE, SHORT
from scalelab.hosts.ports import Ports

CPU = "cpu_us_per_request"


def test_a_rate_limit_under_the_sustained_load_is_a_regression(project):
    project.experiment("rate_rps = 200\nduration_s = 1", top='timing = "cpu"', more=LOOSE)
    project.commit()
    limited = """
        recent[:] = [at for at in recent if at > time.monotonic() - 1]
        if len(recent) >= 120:
            return reply(429)
        recent.append(time.monotonic())
    """
    project.server(limited, "recent = []")
    code, findings, said = project.gate()
    assert (code, findings["ok_share"]["verdict"]) == (1, "regression"), said
    assert 0.55 < findings["ok_share"]["new"] < 0.75
    assert "of `request` rejected with status 429" in said


def test_a_crash_that_the_services_own_supervisor_mends_is_a_regression(project):
    restarting = ["sh", "-c", 'while :; do "$0" server.py; sleep 0.3; done', sys.executable]
    project.experiment("rate_rps = 100\nduration_s = 0.5", command=restarting, top='timing = "cpu"', more=LOOSE)
    project.commit()
    project.server("if number == 30: os._exit(1)")
    code, findings, said = project.gate()
    assert (code, findings["ok_share"]["new"] < 0.9) == (1, True), said


def test_an_arms_env_comes_from_the_base_and_a_changed_service_is_shown_without_its_values(project):
    project.server('burn(int(os.environ["WORK"]) / 4e6)')
    project.experiment(more='[arms.only]\nenv = { WORK = "4000" }')
    project.commit()
    project.edit("server.py", "/ 4e6", "/ 1e6")
    project.experiment(service='env = { SALT = "salt456" }', more='[arms.only]\nenv = { WORK = "1000" }')
    code, findings, said = project.gate()
    assert (code, findings[CPU]["change_percent"] > 50) == (1, True), said
    assert "alters [service]: env" in said
    assert "salt456" not in said


def test_work_that_moves_to_a_detached_process_still_counts(project):
    project.server("burn(0.001)")
    project.commit()
    worker = """
        import os, time
        os.setsid()
        table = b"x" * 200_000_000
        for _ in open("jobs"):
            until = time.thread_time() + 0.004
            while time.thread_time() < until:
                pass
    """
    project.write("worker.py", worker)
    start = """
        if not os.path.exists("jobs"):
            os.mkfifo("jobs")
        subprocess.run(["sh", "-c", '"$0" worker.py &', sys.executable])
        jobs = open("jobs", "w", buffering=1)
    """
    project.server("print(file=jobs)", start)
    code, findings, said = project.gate()
    assert code == 1, said
    assert findings[CPU]["change_percent"] > 100
    assert 190 < findings["memory_mb"]["new"] - findings["memory_mb"]["old"] < 230


def test_work_that_moves_into_sql_still_counts(project):
    connect = 'import psycopg\ndatabase = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)'
    project.server('burn(0.001); database.execute("SELECT 1")', connect)
    project.experiment("rate_rps = 30\nduration_s = 0.4", service='needs = ["postgres"]')
    project.commit()
    project.server('database.execute("SELECT sum(n) FROM generate_series(1, 100000) n")', connect)
    code, findings, said = project.gate()
    assert code == 1, said
    assert findings[CPU]["change_percent"] > 100


def test_a_change_that_deadlocks_is_a_regression_within_the_budget(project):
    project.experiment(f"{SHORT}\ndeadline_ms = 300")
    project.commit()
    project.server("await asyncio.sleep(3600)")
    began_at = time.monotonic()
    code, findings, said = project.gate("--budget=14")
    assert (code, "got no whole reply" in findings["replies"]["note"]) == (1, True), said
    # Far over the budget, so that no slow machine fails this, and far under the patience of a first request.
    assert time.monotonic() - began_at < 28


def test_a_change_that_answers_only_the_check_before_the_load_is_a_regression(project):
    project.commit()
    project.server("if number: return reply(500)")
    code, findings, _ = project.gate()
    assert (code, findings["replies"]["note"]) == (1, "head: no request of the load was ok")


def test_the_budget_ends_a_build_that_does_not(project):
    project.experiment(service='build = ["sleep", "500"]')
    project.commit()
    code, findings, said = project.gate("--budget=5")
    assert (code, "the budget ended" in findings["replies"]["note"]) == (3, True), said


def test_too_few_requests_to_rule_out_failures_is_no_pass(project):
    project.experiment("rate_rps = 10\nduration_s = 0.2", more=LOOSE)
    project.commit()
    code, findings, said = project.gate("--budget=12")
    assert (code, findings["ok_share"]["verdict"]) == (4, "inconclusive"), said
    assert "a pass needs at least 1,843" in findings["ok_share"]["note"]


def test_a_changes_crash_log_reaches_the_terminal_alone(project):
    project.commit()
    project.server(setup='sys.exit("GET /?api_key=hunter2")')
    done = project.scalelab("gate", "--base=main", "--format=markdown", "--junit=out.xml", "--html=out.html")
    assert (done.returncode, "hunter2" in done.stderr) == (3, True)
    for text in (done.stdout, *((project.root / name).read_text() for name in ("out.xml", "out.html"))):
        assert "api-1 exited with code 1" in text
        assert not any(private in text for private in ("hunter2", str(project.root)))


def test_a_base_that_only_lacks_a_package_does_not_switch_the_gate_off(project):
    project.server(setup="import dropped_by_the_change")
    project.commit()
    project.server("burn(0.005)")
    code, findings, _ = project.gate()
    assert (code, "service.build" in findings["replies"]["note"]) == (4, True)


def test_a_rare_request_that_turns_slow_is_a_regression_though_the_sides_cannot_run_together(project):
    with Ports() as ports:
        fixed = f'import socket; fixed = socket.create_server(("127.0.0.1", {ports.reserve()}))'
        project.server(setup=fixed)
        mix = 'requests = [{ path = "/", weight = 97 }, { name = "pay", path = "/pay", weight = 3 }]'
        project.experiment(f"rate_rps = 500\nduration_s = 0.4\n{mix}", more=LOOSE, path=None)
        project.commit()
        project.server('if path == "/pay": await asyncio.sleep(0.2)', fixed)
        project.edit("experiments/api.toml", "[service]", '[service]\nneeds = ["redis"]')
        code, _, said = project.gate()
    assert (code, "regression in `pay`" in said, "took turns" in said) == (1, True, True), said
