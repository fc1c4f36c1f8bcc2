"""CPU time, memory and counts, against services whose true use is known."""

import sys
import time

import pytest

from driving import eventually
from scalelab.hosts import linux
from scalelab.hosts.process import Launch
from scalelab.stack import tools

BURN = "import time\nwhile time.process_time() < 0.3: pass"
FORKS = """
import os, signal, subprocess, sys, time
how, burn = sys.argv[1:]
if how == "unreaped":
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
if how == "detached":
    subprocess.run(["sh", "-c", 'setsid "$0" -c "$1" &', sys.executable, burn + "\\nprint('done')"])
else:
    subprocess.run([sys.executable, "-c", burn + "\\nprint('done')"])
time.sleep(600)
"""


def figures(*metrics):
    return "".join(f'[[figures]]\nmetric = "{metric}"\n' for metric in metrics)


@pytest.mark.parametrize("counter", [True, False])
@pytest.mark.parametrize("how", ["reaped", "detached", "unreaped"])
def test_an_ended_childs_cpu_time_is_counted_or_known_to_be_unknown(workspace, tmp_path, monkeypatch, how, counter):
    if not counter:
        monkeypatch.setattr(linux.TaskClock, "open", lambda pid: None)
    process = workspace.start(Launch("forks", [sys.executable, "-c", FORKS, how, BURN]), tmp_path)
    eventually(lambda: "done" in process.log.read_text() and len(process.family()) == 1)
    used_s = process.usage.cpu_s()
    workspace.end([process])
    assert used_s is None if (how, counter) == ("unreaped", False) else 0.27 < used_s < 1.5


def test_work_in_a_forked_child_that_nobody_reaps_counts(project):
    forks = """
        done, child_end = os.pipe()
        if not os.fork():
            burn(0.01)
            os._exit(0)
        os.close(child_end), os.read(done, 1), os.close(done)
    """
    project.server(forks, "signal.signal(signal.SIGCHLD, signal.SIG_IGN)")
    project.experiment("users = 1\nduration_s = 0.6")
    assert 9_500 < project.figures()["cpu_us_per_request"] < 40_000


def test_workers_that_share_a_table_count_it_once(project):
    forks = """
        table = b"x" * 100_000_000
        for _ in range(4):
            if not os.fork():
                time.sleep(600)
    """
    project.server(setup=forks)
    assert 100 < project.figures()["memory_mb"] < 150


def test_short_lived_postgres_backends_count_and_the_seed_may_install_pg_stat_statements(project):
    scan = """
        with psycopg.connect(os.environ["DATABASE_URL"]) as database:
            began = time.monotonic()
            database.execute("SELECT sum(n) FROM generate_series(1, 300000) n")
            print(time.monotonic() - began, flush=True)
    """
    project.server(scan, "import psycopg")
    project.write("seed.py", 'import os, psycopg\nwith psycopg.connect(os.environ["DATABASE_URL"]) as database:\n'
                  '    database.execute("CREATE EXTENSION pg_stat_statements")')  # fmt: skip
    more = figures("service_cpu_us_per_request", "db_queries_per_request")
    project.experiment("users = 1\nduration_s = 1", 'needs = ["postgres"]\nseed = ["{python}", "seed.py"]', more)
    found = project.figures()
    [log] = project.root.glob("results/.runs/*/logs/api/*/api-1.log")
    fastest_scan_us = 1e6 * min(map(float, log.read_text().split()))
    assert found["cpu_us_per_request"] - found["service_cpu_us_per_request"] > 0.7 * fastest_scan_us
    assert found["db_queries_per_request"] == pytest.approx(1, abs=0.35)


def test_every_read_command_of_redis_counts(project):
    project.server('cache.zrange("top", 0, 9)', 'import redis\ncache = redis.from_url(os.environ["REDIS_URL"])')
    project.experiment(
        "users = 1\nthink_ms = 5\nduration_s = 1", 'needs = ["redis"]', figures("shard_reads_per_request")
    )
    assert project.figures()["shard_reads_per_request"] == pytest.approx(1, abs=0.25)


def test_a_counter_that_was_never_read_is_missing_and_not_zero(project):
    frozen = '[[faults]]\naction = "freeze"\ntarget = "redis"\n'
    project.experiment(
        service='needs = ["redis"]', more=f'{frozen}[[claims]]\nmetric = "shard_reads_per_request"\nat_most = 1'
    )
    done = project.run("--quick")
    assert (done.returncode, "redis-1 did not give its count" in done.stderr) == (4, True)


def test_each_arm_runs_its_own_build(project):
    project.write("Makefile", 'size.txt:\n\techo "$$SIZE" > size.txt\n')
    project.server(setup='table = b"x" * int(open("size.txt").read())')
    arms = "[arms.small]\nenv = { SIZE = 0 }\n[arms.large]\nenv = { SIZE = 100_000_000 }"
    # As under `make bench-all ARGS=--quick`.
    project.experiment(service='build = ["make"]\nenv = { MAKEFLAGS = "s -- ARGS=--quick" }', more=arms)
    assert project.run().returncode == 0
    assert {(one["arm"], one["figures"]["memory_mb"] > 100) for one in project.trials()} == {
        ("small", False),
        ("large", True),
    }


def test_a_daemon_that_renames_itself_and_clears_its_environment_is_ended(project):

    redis = tools.require("redis-server")
    daemon = [str(redis.path), "--daemonize", "yes", "--port", "0", "--unixsocket", "r.sock", "--pidfile", "r.pid"]
    project.server(setup=f"subprocess.run({daemon!r}, env={redis.env!r})\nwhile not os.path.exists('r.pid'): pass\n"
                   "time.sleep(0.1); print(open('r.pid').read(), flush=True)")  # fmt: skip
    project.figures()
    [log] = project.root.glob("results/.runs/*/logs/api/*/api-1.log")
    assert not any(linux.setting(f"/proc/{pid}/cmdline") for pid in log.read_text().split() if int(pid))
    assert log.read_text().split()


def test_a_process_that_keeps_forking_is_ended(workspace, tmp_path):
    hops = """import os, time
for _ in range(3000):
    if os.fork(): os._exit(0)
    os.setsid(); print(flush=True); time.sleep(0.02)"""
    process = workspace.start(Launch("hops", [sys.executable, "-c", hops]), tmp_path)
    eventually(lambda: process.log.stat().st_size > 3)
    workspace.end([process])
    size = process.log.stat().st_size
    time.sleep(0.3)
    assert process.log.stat().st_size == size
