"""`[processes.NAME]`: workers, mocks and other stores."""

import json

import pytest

from projects import LOOSE, SHORT
from scalelab.definition.reading import read_experiment
from scalelab.errors import BadInput
from scalelab.stack import tools

MOCK = '[processes.api]\ncommand = ["{python}", "mock.py"]\nready = "/ready"\nexternal = true\n'
CALLS = """
    try:
        for _ in range(2):
            await asyncio.to_thread(urllib.request.build_opener(urllib.request.ProxyHandler({})).open, URL, timeout=1)
    except urllib.error.HTTPError as error:
        return reply(error.code + 7)
    except OSError:
        return reply(502)
"""


@pytest.fixture
def calling(project):
    """The service makes two calls to a mock for each request, and the mock burns 5 ms on each."""
    project.server("burn(0.005)")
    (project.root / "server.py").rename(project.root / "mock.py")
    project.server(CALLS, 'import urllib.request; URL = os.environ["API"]')
    return lambda more="": project.experiment(
        "rate_rps = 10\nduration_s = 0.5\ndeadline_ms = 5000", 'env = { API = "{api.url}" }', f"{MOCK}{more}"
    )


def test_an_external_services_calls_are_counted_and_its_cpu_time_is_not(project, calling):
    calling('[[figures]]\nmetric = "stack_cpu_us_per_request"')
    found = project.figures()
    assert found["api_calls_per_request"] == 2
    assert found["stack_cpu_us_per_request"] - found["cpu_us_per_request"] > 7000


@pytest.mark.parametrize(("action", "status"), [("fail", 507), ("hang", 502), ("kill", 502), ("freeze", 502)])
def test_a_process_takes_each_fault(project, calling, action, status):
    calling(f'[[faults]]\naction = "{action}"\ntarget = "api"\n[[claims]]\nmetric = "ok_share"\nat_most = 0')
    project.figures()
    assert {failure["status"] for failure in project.trials()[-1]["failures"]} == {status}


def test_a_slow_process_delays_each_call_once(project, calling):
    calling('[[faults]]\naction = "slow"\ntarget = "api"\ndelay_ms = 300')
    assert 600 <= project.figures()["ok_p50_ms"] < 1200


def test_a_worker_that_dies_makes_the_trial_invalid(project):
    project.server('open("asked", "w") if number > 5 else None')
    dies = json.dumps(["sh", "-c", "until [ -e asked ]; do sleep 0.02; done"])
    project.experiment(more=f"[processes.worker]\ncommand = {dies}")
    done = project.run()
    assert (done.returncode, "worker exited with code 0" in done.stderr) == (3, True)


def test_a_workers_cpu_time_and_memory_count(project):
    project.write("worker.py", 'table = b"x" * 100_000_000\nprint(flush=True)\nopen("up", "w")\nwhile True: pass')
    worker = '[processes.worker]\ncommand = ["{python}", "worker.py"]\nready = ["test", "-e", "up"]'
    project.experiment("rate_rps = 20\nduration_s = 0.5", more=worker)
    found = project.figures()
    assert (found["cpu_us_per_request"] > 5000, found["memory_mb"] > 100) == (True, True)


def test_another_store_is_set_up_once_seeded_once_and_clean_in_each_trial(project):
    redis = tools.require("redis-server")
    store = f"""[processes.store]
        setup = ["mkdir", "{{data}}/store"]
        command = ["{redis.path}", "--bind", "127.0.0.1", "--port", "{{store.port}}", "--dir", "{{data}}/store"]
        env = {{ LD_LIBRARY_PATH = "{redis.env.get("LD_LIBRARY_PATH", "")}" }}
    """
    connect = 'import os, redis\nstore = redis.Redis(os.environ["STORE_HOST"], os.environ["STORE_PORT"])\n'
    project.write("seed.py", f'{connect}store.set("count", 1000)\nprint(file=open("seeded", "a"))')
    project.server('if store.incr("count") != 1001 + number: return reply(500)', connect)
    service = 'seed_once = ["{python}", "seed.py"]\nenv = { STORE_HOST = "{store.host}", STORE_PORT = "{store.port}" }'
    project.experiment(service=service, more=store)
    done = project.run()
    assert done.returncode == 0, done.stderr
    assert {(one["figures"]["ok_share"], one["figures"]["store_calls_per_request"]) for one in project.trials()} == {
        (1, 1)
    }
    assert (project.root / "seeded").read_text() == "\n"


def test_the_gate_counts_a_process_that_the_change_calls_external(project):
    project.write("worker.py", "import time; time.sleep(600)")
    worker = '[processes.worker]\ncommand = ["{python}", "worker.py"]\n'
    project.experiment(more=worker + LOOSE)
    project.commit()
    project.write("worker.py", "import time; table = b'x' * 300_000_000; open('up', 'w'); time.sleep(600)")
    project.experiment(more=f'{worker}ready = ["rm", "up"]\nexternal = true\n{LOOSE}')
    code, findings, said = project.gate()
    assert (code, findings["memory_mb"]["change_percent"] > 100, "alters [processes]: worker" in said) == (
        1,
        True,
        True,
    )


def test_a_process_that_starts_after_the_service_can_reach_it(project):
    project.write(
        "client.py", "import socket, sys, time\nsocket.create_connection(('127.0.0.1', sys.argv[1]))\ntime.sleep(600)"
    )
    client = '[processes.client]\ncommand = ["{python}", "client.py", "{service.port}"]\nafter = ["service"]'
    project.experiment(more=client)
    assert project.figures()["ok_share"] == 1


def test_servers_start_before_the_seed_and_workers_after_it(project):
    tables = """
        [processes.db]
        command = ["db", "{port}"]
        [processes.cache]
        command = ["cache", "{port}", "{db.port}"]
        [processes.worker]
        command = ["worker"]
        [processes.hooks]
        command = ["hooks", "{port}", "{service.url}"]
        after = ["service"]
    """
    project.experiment(more=tables)
    assert read_experiment(project.root / "experiments/api.toml").arms[0].own.start_order == {
        "db": set(),
        "cache": {"db"},
        "worker": {"seed"},
        "hooks": {"service"},
        "seed": {"db", "cache"},
        "service": {"seed", "db", "cache", "worker"},
    }


@pytest.mark.parametrize(
    ("tables", "said"),
    [
        ('[processes.stores]\ncommand = ["x"]', "scalelab uses this name"),
        ('[processes.postgres]\ncommand = ["x"]', "scalelab uses this name"),
        ('[processes.a]\ncommand = ["x"]\nafter = ["b"]\n[processes.b]\ncommand = ["x"]\nafter = ["a"]', "waits for"),
        ('[processes.worker]\ncommand = ["x"]\nafter = ["sed"]', "Did you mean `seed`?"),
        ('[processes.payments]\ncommand = ["x", "{payment.url}"]', "Did you mean `payments`?"),
        ('[processes.payments]\ncommand = ["x", "{payments.prot}"]', "Did you mean `port`?"),
        ('[processes.worker]\ncommand = ["x", "{postgres.host}"]', "needs `postgres` in service.needs"),
        ('[processes.worker]\ncommand = ["x"]\n[[faults]]\naction = "slow"\ntarget = "worker"', "does not apply"),
        ('[arms.a]\nenv = { API = "{postgres.host}" }', "needs `postgres` in service.needs"),
        ('[metrics.jobs]\nsql = "SELECT 1"', "needs `postgres`"),
        ('[metrics.jobs]\nprometheus = "/metrics"', "give a series"),
        ("[metrics.jobs]\nprometheus = 'jobs{state!=\"done\"}'", "give a series"),
        ('[metrics.jobs]\nprometheus = "jobs"\ncommand = ["x"]', "give one of"),
        ('[metrics.ok_share]\ncommand = ["x"]', "has a metric of this name"),
    ],
)
def test_a_mistake_in_these_tables_is_named(project, tables, said):
    project.experiment(SHORT, more=tables)
    with pytest.raises(BadInput) as refusal:
        read_experiment(project.root / "experiments/api.toml")
    assert said in str(refusal.value)
