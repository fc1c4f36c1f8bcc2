from scalelab.report import progress

CONNECT = """
import os, psycopg, redis
database = psycopg.connect(**{key: os.environ[key] for key in ("host", "port", "user", "password", "dbname")})
cache = redis.Redis(os.environ["R_HOST"], os.environ["R_PORT"], password=os.environ["R_PASSWORD"])
"""
SERVICE = """needs = ["postgres", "redis"]
seed_once = ["{python}", "once.py"]
seed = ["sh", "-c", "echo clean > state.txt"]
[service.env]
host = "{postgres.host}"
port = "{postgres.port}"
user = "{postgres.user}"
password = "{postgres.password}"
dbname = "{postgres.database}"
R_HOST = "{redis.host}"
R_PORT = "{redis.port}"
R_PASSWORD = "{redis.password}"
"""
ONCE = """
database.execute(f"CREATE TABLE items AS SELECT generate_series(1, {os.environ['ROWS']}) AS id")
database.commit()
cache.set("plain", 1), cache.set("expiring", 1, ex=1000)
print(os.environ["ROWS"], file=open("seeded.txt", "a"))
"""
LOOK_AND_SPOIL = """
rows = database.execute("SELECT count(*) FROM items").fetchone()[0]
print(rows, cache.dbsize(), cache.ttl("plain"), 900 < cache.ttl("expiring"), open("state.txt").read(), flush=True)
database.execute("DELETE FROM items"), database.commit(), cache.flushall(), open("state.txt", "w").close()
"""


def test_each_arm_is_seeded_once_and_every_trial_starts_from_a_clean_copy(project):
    project.write("once.py", CONNECT + ONCE)
    project.server(setup=CONNECT + LOOK_AND_SPOIL)
    project.experiment(service=SERVICE, more="[arms.a]\nenv = { ROWS = 10 }\n[arms.b]\nenv = { ROWS = 100_000 }")
    done = project.run()
    assert done.returncode == 0, done.stderr
    assert sorted((project.root / "seeded.txt").read_text().split()) == ["10", "100000"]
    logs = project.root.glob("results/.runs/*/logs/api/*/api-1.log")
    assert {(log.parent.name, line) for log in logs for line in filter(None, log.read_text().splitlines())} == {
        (f"{arm}-{number}", f"{rows} 2 -1 True clean") for arm, rows in (("a", 10), ("b", 100_000)) for number in (1, 2)
    }


def test_the_time_left_follows_what_trials_took_and_not_what_seeding_did(monkeypatch, capsys):
    now = [0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    shown = progress.Progress(expected_s=30)
    for label, expected_s, took_s in (("seeding", 0, 500), ("first", 10, 45), ("second", 10, 45)):
        with shown.step(label, expected_s):
            now[0] += took_s
    assert capsys.readouterr().err.splitlines()[-1] == "second (about 1:30 left)"
