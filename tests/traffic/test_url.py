"""A service that already runs, on loopback."""

import json
import socket
import sys

import pytest
import trustme

from driving import eventually, scalelab
from scalelab.definition.url import parse_url
from scalelab.errors import BadInput
from scalelab.hosts.ports import Ports
from scalelab.hosts.process import Launch

APP = """
import asyncio, json, os

async def app(scope, receive, send):
    if scope["type"] != "http":
        return
    headers = {name.decode(): value.decode() for name, value in scope["headers"]}
    print(json.dumps([scope["http_version"], scope["path"], headers]), file=open("seen", "a"))
    await asyncio.sleep(0.2 if os.path.exists("slow") else 0.01)
    cookies = [(b"set-cookie", b"a=1; Path=/"), (b"set-cookie", b"b=2; Path=/")]
    status = 404 if "missing" in scope["path"] else 200
    await send({"type": "http.response.start", "status": status, "headers": cookies})
    await send({"type": "http.response.body", "body": b"hello"})
"""
BRIEFLY = ("--rate", 50, "--duration", 0.4)


@pytest.fixture
def serve(workspace, tmp_path):
    started = []

    def serve(*names):
        (tmp_path / "app.py").write_text(APP)
        port, authority = ports.reserve(), trustme.CA()
        command = [sys.executable, "-m", "hypercorn", "app:app", "--bind", f"127.0.0.1:{port}"]
        if names:
            authority.cert_pem.write_to_path(tmp_path / "my ca.pem")
            authority.issue_cert(*names).private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
            command += ["--certfile=server.pem", "--keyfile=server.pem"]
        started.append(workspace.start(Launch("app", command, folder=tmp_path), tmp_path))

        def listens():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        eventually(listens)
        return port

    with Ports() as ports:
        yield serve
        workspace.end(started)


def seen(folder):
    return [json.loads(line) for line in (folder / "seen").read_text().splitlines()]


def test_a_url_needs_no_file_and_leaves_none_unless_asked(serve, tmp_path):
    port, here = serve(), tmp_path / "here"
    here.mkdir()
    done = scalelab("load", f"http://127.0.0.1:{port}/items/{{key}}?a=b", "--rate=20", "--duration=2.5", cwd=here)
    assert (done.returncode, list(here.iterdir())) == (0, [])
    assert "200: 50" in done.stdout
    assert " sent, " in done.stderr
    assert "cpu_us_per_request is missing" in done.stderr and "cpu_us" not in done.stdout
    assert {headers["host"] for _, _, headers in seen(tmp_path)} == {f"127.0.0.1:{port}"}
    assert not any("x-slot" in headers for _, _, headers in seen(tmp_path))

    done = scalelab("load", f"localhost:{port}", *BRIEFLY, "--save=mine", "--html=mine.html", cwd=here)
    assert done.returncode == 0
    summary = json.loads(next(here.glob("results/*/mine.json")).read_text())
    assert ("ok_p95_ms" in summary["arms"]["default"], "memory_mb" in summary["arms"]["default"]) == (True, False)
    assert "200: 20" in (here / "mine.html").read_text()
    assert not any("localhost" in path.read_text() for path in (*here.glob("results/*/mine*"), here / "mine.html"))


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
def test_tls_is_verified_and_http_2_is_used(serve, tmp_path, host):
    url = f"https://{host}:{serve(host)}/"
    refused = scalelab("load", url, *BRIEFLY, cwd=tmp_path)
    assert (refused.returncode, "--ca-file" in refused.stderr, (tmp_path / "seen").exists()) == (3, True, False)
    done = scalelab("load", url, *BRIEFLY, "--ca-file", "my ca.pem", cwd=tmp_path)
    assert (done.returncode, "200: 20" in done.stdout) == (0, True), done.stderr
    assert {version for version, _, _ in seen(tmp_path)} == {"2"}


def test_a_certificate_for_another_name_is_refused(serve, tmp_path):
    done = scalelab("load", f"https://localhost:{serve('other.test')}", "--ca-file", "my ca.pem", cwd=tmp_path)
    assert (done.returncode, "mismatch" in done.stderr) == (3, True)


def test_a_file_with_a_url_runs_and_a_slowdown_shows_in_the_diff(serve, tmp_path):
    (tmp_path / "api.toml").write_text(f"""
        [service]
        url = "https://localhost:{serve("localhost")}/v1/"
        ca_file = "my ca.pem"
        [load]
        rate_rps = 50
        duration_s = 0.4
        warmup_s = 0
        sessions = {{ count = 2, path = "/login" }}
        requests = [{{ name = "item", path = "/items/{{n}}", session = true }}]
    """)
    assert scalelab("run", "api.toml", "--results=old", cwd=tmp_path).returncode == 0
    items = [(path, headers["cookie"]) for _, path, headers in seen(tmp_path) if path != "/v1/login"]
    assert len(set(items)) == len(items) >= 60
    assert all(path.startswith("/v1/items/") and cookie == "a=1; b=2" for path, cookie in items)
    (tmp_path / "slow").touch()
    assert scalelab("run", "api.toml", "--results=new", cwd=tmp_path).returncode == 0
    done = scalelab("diff", "old", "new", cwd=tmp_path)
    assert (done.returncode, "ok_p50_ms/item" in done.stdout) == (1, True)
    done = scalelab("capacity", "api.toml", "--p99-ms=100", "--duration=1", cwd=tmp_path)
    assert (done.returncode, "The service: no rate holds" in done.stdout) == (3, True)


def test_a_wrong_path_or_a_closed_port_is_a_message(serve, tmp_path):
    done = scalelab("load", f"http://127.0.0.1:{serve()}/missing", cwd=tmp_path)
    assert (done.returncode, "< 404 Not Found" in done.stderr, len(seen(tmp_path))) == (3, True, 1)
    with Ports() as ports:
        done = scalelab("load", f"http://127.0.0.1:{ports.reserve()}", cwd=tmp_path)
    assert (done.returncode, "cannot be reached" in done.stderr) == (3, True)


@pytest.mark.parametrize("words", [("load", "http://staging.invalid"), ("run", "api.toml"), ("capacity", "api.toml")])
def test_load_goes_beyond_loopback_only_to_a_host_that_the_command_names(tmp_path, words):
    (tmp_path / "api.toml").write_text(
        '[service]\nurl = "http://staging.invalid"\n[load]\nrate_rps = 1\nduration_s = 1'
    )
    done = scalelab(*words, "--allow-host=other.invalid", cwd=tmp_path)
    assert (done.returncode, "add: --allow-host staging.invalid" in done.stderr) == (2, True)


def test_only_what_is_spelled_as_loopback_is_loopback():
    for host in ("127.0.0.1", "127.8.9.1", "[::1]", "localhost", "App.LOCALHOST"):
        parse_url(f"http://{host}:1/", "").check_allowed([])
    for host in (
        "0.0.0.0",
        "127.0.0.1.example.test",
        "localhost.example.test",
        "2130706433",
        "127.1",
        "localhost@x.test",
    ):
        with pytest.raises(BadInput):
            parse_url(f"http://{host}:1/", "").check_allowed([])
    parse_url("http://Staging.invalid/", "").check_allowed(["staging.invalid"])
