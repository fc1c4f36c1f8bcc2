"""Regressions in one request or in growth, and what the gate says of their cause."""

import os
from types import SimpleNamespace

import pytest

from projects import LOOSE
from scalelab.profiling import profilers

MIX = 'requests = [{ name = "list", path = "/", weight = 99 }, { name = "pay", path = "/pay", weight = 1 }]'
SHORT_MIX = f"rate_rps = 100\nduration_s = 0.2\n{MIX}"
CONNECT = 'import psycopg\ndatabase = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)'


def test_a_rare_requests_n_plus_one_is_counted_exactly_and_named_in_the_first_three_lines(project):
    handler = """
        for _ in range(COUNT if path == "/pay" else 1):
            database.execute("SELECT 'hunter2' AS \\"<b>\\" /* hunter2 */")
    """
    project.server(handler, f"{CONNECT}\nCOUNT = 1")
    project.experiment(SHORT_MIX, service='needs = ["postgres"]', more=LOOSE, path=None)
    project.commit()
    project.edit("server.py", "COUNT = 1", "COUNT = 21")
    done = project.scalelab("gate", "--base=main", "--html=out.html")
    where, what, why = done.stdout.splitlines()[:3]
    assert (done.returncode, "regression in `pay`" in where) == (1, True), done.stdout + done.stderr
    assert "queries per request of `pay` 1 -> 21" in what
    assert why.startswith("Likeliest cause: pay: this statement, 1 -> 21 calls")
    page = (project.root / "out.html").read_text()
    assert "Differential flame graph" in page
    assert not any(text in page + done.stdout.replace("<b>", "") for text in ("hunter2", "<b>", "/tmp/"))


def test_a_leak_of_memory_and_of_files_is_a_regression(project):
    project.experiment("rate_rps = 300\nduration_s = 0.3", more=LOOSE)
    project.commit()
    project.server('kept.append((open("server.py"), os.urandom(100_000)))', "kept = []")
    code, findings, said = project.gate()
    assert (code, findings["open_files_growth_per_request"]["new"]) == (1, 1), said
    assert 90_000 < findings["memory_growth_per_request"]["new"] < 130_000


def test_a_rare_requests_larger_reply_is_a_regression(project):
    project.experiment(SHORT_MIX, more=LOOSE, path=None)
    project.commit()
    project.server('if path == "/pay": return reply(body=b"x" * 5000)')
    code, findings, said = project.gate()
    assert (code, findings["reply_bytes/pay"]["verdict"], findings["reply_bytes/pay"]["new"]) == (
        1,
        "regression",
        5000,
    ), said


def test_a_claim_of_the_base_that_the_change_breaks_is_a_regression_though_the_change_loosens_it(project):
    project.experiment(more=f'{LOOSE}[[claims]]\nclaim = "a list is small"\nmetric = "reply_bytes"\nat_most = 6')
    project.commit()
    project.server('return reply(body=b"x" * 7)')
    project.edit("experiments/api.toml", "at_most = 6", "at_most = 7")
    code, _, said = project.gate()
    assert (code, "it breaks the claim: a list is small (5 B -> 7 B)" in said) == (1, True), said


def test_run_profile_names_the_function_in_which_two_arms_differ(project):
    project.server('sum(bytes(20_000)); slow() if "SLOW" in os.environ else None', "def slow(): sum(bytes(400_000))")
    project.experiment(more='[arms.before]\nenv = { SLOW = "1" }\n[arms.after]')
    done = project.run("--quick", "--profile")
    assert "More in before than in after:\n  slow in server.py: 0.0% -> " in done.stdout, done.stdout + done.stderr
    assert "slow in server.py" in next(project.root.glob("results/.runs/*/api-profile.html")).read_text()


def test_run_profile_refuses_one_arm(project):
    done = project.run("--profile")
    assert (done.returncode, "two arms" in done.stderr) == (2, True)


def test_a_missing_profiler_is_one_line_that_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    workspace = SimpleNamespace(new_folder=lambda: tmp_path)
    attached = profilers.Profilers(SimpleNamespace(workspace=workspace), counts_waits=False)
    attached._start_perf([os.getpid()], None)
    assert ["perf is missing. Install it (linux-perf" in note for note in attached.notes] == [True]


@pytest.mark.node
def test_perf_names_a_function_in_node_and_leaves_no_file(project):
    server = """
        function slow() { let sum = 1; for (let n = 0; n < 3e5; n++) sum = (sum * 31 + n) % 1000003; return sum; }
        require("fs").appendFileSync("pids", process.pid + " ");
        require("http").createServer((_, response) => response.end(String(process.env.SLOW && slow())))
          .listen(process.env.PORT, "127.0.0.1");
    """
    project.write("server.js", server)
    project.experiment(command=["node", "server.js"], more='[arms.before]\n[arms.after]\nenv = { SLOW = "1" }')
    done = project.run("--quick", "--profile")
    assert "More in after than in before:\n  slow in server.js" in done.stdout, done.stdout + done.stderr
    assert not any(os.path.exists(f"/tmp/perf-{pid}.map") for pid in (project.root / "pids").read_text().split())  # noqa: PTH110


def test_new_refusals_of_a_request_that_the_load_hardly_sends_are_a_regression(project):
    project.experiment(SHORT_MIX.replace("99", "1e6"), more=LOOSE, path=None)
    project.commit()
    project.server('if path == "/pay" and next(paid) % 2: return reply(503)', "paid = itertools.count()")
    code, findings, said = project.gate()
    assert (code, findings["ok_share@alone/pay"]["verdict"]) == (1, "regression"), said


def test_work_that_a_request_puts_off_counts_as_its_own(project):
    project.experiment(SHORT_MIX.replace("99", "1e6"), path=None)
    project.commit()
    project.server('if path == "/pay": asyncio.get_running_loop().call_later(0.5, burn, 0.02)')
    # Enough for the estimate. Each round waits for that work, so a verdict may take a minute.
    code, findings, said = project.gate("--budget=40")
    assert code in (1, 4), said
    assert findings["cpu_us_per_request/pay"]["new"] > 10_000 > findings["cpu_us_per_request/list"]["new"]


def test_rows_that_are_enough_for_the_load_are_enough_for_the_gate(project):
    project.experiment(more=f"{LOOSE}[data.ids]\nvalues = {list(range(35))}\ndraw = 'once'", path="/{ids}")
    project.commit()
    project.server("return reply(body=bytes(5000))")
    code, _, said = project.gate()
    assert (code, "too few rows are left" in said) == (1, True), said
