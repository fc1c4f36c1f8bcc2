"""From a curl command, a HAR file or a log to an experiment."""

import gzip
import json
import os
import shlex
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from driving import scalelab
from scalelab.definition.data import rows_of
from scalelab.definition.reading import read_experiment
from scalelab.importing.curl import read_curl

JWT = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl"
LINES = {
    "nginx": '192.0.2.1 - - [04/Jan/2027:10:00:00 +0000] "{} {} HTTP/1.1" {} 12 "-" "agent \\x22a\\x22"',
    "apache": 'site:80 192.0.2.1 - ann [04/Jan/2027:10:00:00 +0000] "{} {} HTTP/1.0" {} -',
    "haproxy": "Jan  4 10:00:00 haproxy[1]: 192.0.2.1:5 [04/Jan/2027:10:00:00.123] in web/a 0/0/1/2/3 {2} 9 - - ---- "
    '1/1/0/0/0 0/0 "{0} https://site{1} HTTP/2.0"',
}


def imported(folder, source, **options):
    done = scalelab("import", source, cwd=folder, **options)
    assert (done.returncode, "needs an edit" in done.stdout) == (0, False), done.stdout + done.stderr
    written = done.stdout + "".join(path.read_text() for path in (folder / "experiments").rglob("*.*"))
    return read_experiment(folder / "experiments/imported.toml").arms[0], done.stdout, written


@pytest.mark.parametrize("server", LINES)
def test_a_log_becomes_a_weighted_mix_with_its_values_in_data_files(tmp_path, server):
    requests = [("GET", f"/books/{number % 7}?page={number % 2}&lang=en&api_key=hunter2", 200) for number in range(70)]
    requests += [("GET", f"/posts/why-{word}-matters/", 304) for word in "abcdefghijklmnopqrst"]
    requests += [("GET", "/about", 200), ("GET", "/app.css", 200), ("GET", "/wp-admin", 404), ("POST", "/books", 201)]
    requests += [
        ("GET", f"/reset/{JWT}", 302),
        ("GET", "/search?q=caf%C3%A9+%7Bn%7D", 200),
        ("GET", "/search?q=b", 200),
    ]
    lines = [*(LINES[server].format(*one) for one in requests), "restarted"]
    (tmp_path / "access.log.gz").write_bytes(gzip.compress("\r\n".join(lines).encode()))
    arm, said, written = imported(tmp_path, "access.log.gz")
    assert {one.path: one.weight for one in arm.load.requests} == {
        "/books/{get-books-id.id}?page={get-books-id.page}&lang=en&api_key={env.API_KEY}": 70,
        "/posts/{get-posts-id.id}/": 20,
        "/search?q={get-search.q}": 2,
        "/about": 1,
        "/reset/{env.PATH_TOKEN}": 1,
    }
    rows = {name: list(rows_of(table.source))[1:] for name, table in arm.load.data.items()}
    assert Counter(book for book, _ in rows["get-books-id"]) == {str(book): 10 for book in range(7)}
    assert sorted(rows["get-search"]) == [["b"], ["café {n}"]]
    assert not any(secret in written for secret in ("hunter2", "eyJ", "192.0.2.1"))
    for reason in ("1 static files", "1 requests that failed", "1 requests that write", "1 lines with no HTTP request"):
        assert reason in said


def entry(url, method="GET", status=200, headers=(), **more):
    pairs = [{"name": name, "value": value} for name, value in dict(headers).items()]
    return {"request": {"method": method, "url": url, "headers": pairs, **more}, "response": {"status": status}}


def test_a_har_file_loses_its_credentials_wherever_they_are(tmp_path):
    headers = {":authority": "x", "Cookie": "sid=c00k1e-value", "Authorization": f"Bearer {JWT}", "X-Tenant": "t3nant"}
    body = {"user": {"name": "ann {n}", "password": "hunter2", "pin": 4711}, "echo": "c00k1e-value", "author": "Bob"}
    entries = [
        *(entry(f"https://shop.invalid/api/items/{item}?s=c00k1e-value", headers=headers) for item in (1, 2, 2)),
        entry(
            "https://shop.invalid/api/users",
            "POST",
            201,
            headers,
            postData={"mimeType": "application/json", "text": json.dumps(body)},
        ),
        entry(
            "https://shop.invalid/login",
            "POST",
            302,
            postData={"mimeType": "application/x-www-form-urlencoded", "text": "u=ann&pass=hunter2"},
        ),
        entry("https://shop.invalid/soap", "POST", postData={"mimeType": "text/xml", "text": "<p>hunter2</p>"}),
        entry("https://tracker.invalid/hit"),
        entry("wss://shop.invalid/live", status=101),
    ]
    (tmp_path / "a.har").write_text("\ufeff" + json.dumps({"log": {"version": "1.2", "entries": entries}}, indent=1))
    arm, said, written = imported(tmp_path, "a.har")
    assert not any(secret in written for secret in ("c00k1e", "eyJ", "t3nant", "hunter2", "4711"))
    items, users, login = arm.load.mix
    assert (items.weight, items.headers["Authorization"], items.headers["Cookie"]) == (
        3,
        "Bearer {env.TOKEN}",
        "{env.COOKIE}",
    )
    assert json.loads(users.body.replace("{env.PIN}", "1")) == {
        "user": {"name": "ann {n}", "password": "{env.PASSWORD}", "pin": 1},
        "echo": "{env.SECRET_ECHO}",
        "author": "Bob",
    }
    assert not users.uses("{n}")
    assert (login.form, login.expected_statuses) == ({"u": "ann", "pass": "{env.PASS}"}, (302,))
    for text in ("1 requests to other hosts", "1 WebSocket", "neither JSON nor a form", "--allow-host shop.invalid"):
        assert text in said


def test_an_imported_curl_command_sends_what_curl_would(project):
    command = """curl 'http://localhost:1/orders/42?x=1' -sS -X PUT \\
      -H 'content-type: application/json' -b 'sid=abc' -u ann:hunter2 \\
      --data-raw $'{"note":"it\\'s \\u00e9 $(touch ran)"}' --compressed | jq ."""
    _, said, written = imported(project.root, "-", input=command)
    assert ("hunter2" in written, "sid=abc" in written, "Set COOKIE" in said) == (False, False, True)
    project.server('open("seen", "wb").write(head.encode() + body)')
    service = (project.root / "experiments/api.toml").read_text().partition("[service]")[2].partition("[load]")[0]
    project.edit("experiments/imported.toml", 'url = "http://localhost:1"', service)
    project.edit("experiments/imported.toml", "duration_s = 10", "duration_s = 0.4\nwarmup_s = 0")
    done = project.scalelab("run", "imported", "--quick", env=os.environ | {"COOKIE": "a=1; b=2", "BASIC_AUTH": "YQ=="})
    assert done.returncode == 0, done.stderr
    sent = (project.root / "seen").read_text()
    assert sent.startswith("PUT /orders/42?x=1 ")
    assert "cookie: a=1; b=2\n" in sent and "authorization: Basic YQ==\n" in sent
    assert json.loads(sent.partition("\n\n")[2]) == {"note": "it's é $(touch ran)"}
    assert not (project.root / "ran").exists()
    assert project.scalelab("import", "curl localhost").returncode == 2


@given(st.text(st.sampled_from("a $'\"\\\n#;|é{}"), min_size=1, max_size=12).map("x{}".format))
def test_a_quoted_word_of_a_curl_command_is_read_as_a_shell_reads_it(text):
    [request] = read_curl(f"curl localhost --data-raw {shlex.quote(text)}").requests
    assert request.body == text


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("curl 'http://localhost", "not whole"),
        ("curl --proxy-user a:hunter2 localhost", "does not know curl's --proxy-user"),
        ("nothing.log", "No such file"),
        ("notes.txt", "no request to import"),
        ("cut.har", "not a HAR file"),
    ],
)
def test_a_source_that_cannot_be_read_gets_a_message_and_writes_nothing(tmp_path, source, message):
    (tmp_path / "notes.txt").write_text("hello\n")
    (tmp_path / "cut.har").write_text('{"log": {"entries": [')
    done = scalelab("import", source, cwd=tmp_path)
    assert (done.returncode, message in done.stderr, "hunter2" in done.stderr) == (2, True, False)
    assert not (tmp_path / "experiments").exists()


@pytest.mark.parametrize(
    ("command", "secret"),
    [
        ("curl localhost/accounts/reset/MQ/c4k2ab-0a1b2c3d4e5f6a7b/", "c4k2ab"),
        ("curl localhost/bot123456:AAHdqTcvCH1vGWJxfSeofSAs0K5PALDsaw/getMe", "AAHdq"),
        ("curl localhost/api_key/abcdefghijklmnopqrstuv", "abcdefgh"),
        ("""curl localhost/a --json '{"url": "redis://:hunter2@db"}'""", "hunter2"),
        ("""curl localhost/a --json '{"h": "Bearer 0a1b2c3d4e5f"}'""", "0a1b2c"),
        ("""curl localhost/a --json '[{"name": "password", "value": "hunter2"}]'""", "hunter2"),
        ("curl localhost/a -d 'password=hunter2&again=hunter2'", "hunter2"),
        ("curl -u ann:hunter2 'localhost/a?p=hunter2'", "hunter2"),
        ("curl 'localhost/a?token=0a1b2c3d4e'; curl localhost/b/0a1b2c3d4e", "0a1b2c"),
    ],
)
def test_a_secret_is_not_written_wherever_it_stands(tmp_path, command, secret):
    *_, written = imported(tmp_path, command)
    assert secret not in written


def test_plain_data_with_a_secret_word_is_kept_and_merged_secrets_are_counted(tmp_path):
    command = "curl 'localhost/a?country_code=NZ&token=one'; curl 'localhost/b?token=two'"
    _, said, written = imported(tmp_path, command)
    assert "country_code=NZ" in written
    assert "stands for 2 different values" in said
