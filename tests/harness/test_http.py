"""Any legal HTTP/1.1 service is measured, and requests are sent as they were written."""

import ast
import gzip
import zlib
from compression import zstd

import brotli
import pytest
from hypothesis import given
from hypothesis import strategies as st

from projects import SHORT
from scalelab.load.content import decoded
from scalelab.load.relay import InterimFilter

HINTS = 'writer.write(b"HTTP/1.1 103 Early Hints\\r\\nLink: </a>\\r\\n\\r\\n"); await asyncio.sleep(0.01)'
BODILESS = 'return b"HTTP/1.1 %d X\\r\\nContent-Length: 5\\r\\n\\r\\n"'
ECHO = "print(repr((path, head, body)), flush=True)"


def received(project):
    [log] = project.root.glob("results/.runs/*/logs/api/*/api-1.log")
    return [ast.literal_eval(line) for line in log.read_text().splitlines()]


@pytest.mark.parametrize(
    ("handler", "setup", "load"),
    [
        pytest.param(BODILESS % 304, "", "expect_status = 304", id="304 with a length"),
        pytest.param(BODILESS % 200, "", 'method = "HEAD"', id="HEAD"),
        pytest.param(
            'return b"HTTP/1.1 200 X\\r\\nTransfer-Encoding: chunked\\r\\n\\r\\n"',
            "",
            'method = "HEAD"',
            id="chunked HEAD",
        ),
        pytest.param(HINTS, "", 'expect_text = "hello"', id="103"),
        pytest.param(f"if number % 2: {HINTS}", "", "", id="103 under load alone"),
        pytest.param('return reply(headers="X-Big: " + "a" * 60_000 + "\\r\\n")', "", "", id="large reply header"),
        pytest.param('assert "a" * 17_000 in head', "", f'headers = {{ X-Big = "{"a" * 17_000}" }}', id="large header"),
        pytest.param("", 'HOST = "::1"', "", id="IPv6"),
    ],
)
def test_a_legal_service_is_all_ok(project, handler, setup, load):
    project.server(handler, setup)
    project.experiment(f"{SHORT}\n{load}")
    assert project.figures()["ok_share"] == 1


def test_expect_100_continue_does_not_stall_the_users(project):
    project.server("await asyncio.sleep(0.05)")
    project.experiment('users = 2\nduration_s = 1\nmethod = "PUT"\nbody = "{}"\nheaders = { Expect = "100-continue" }')
    found = project.figures()
    assert (found["ok_share"], found["ok_p50_ms"] >= 49, 20 < found["goodput_rps"] <= 40) == (1, True, True)


def test_readiness_and_health_checks_send_the_loads_host(project):
    project.edit(
        "server.py", 'reply() if path == "/ready"', 'reply(200 if "shop.test" in head else 400) if path == "/ready"'
    )
    project.experiment(
        'rate_rps = 20\nduration_s = 1.5\nheaders = { Host = "shop.test" }', more="[settings]\nhealth_checks = true"
    )
    assert project.figures()["ok_share"] == 1


@pytest.mark.parametrize(
    "wrong",
    [
        'reply(body=gzip.compress(b"other" if number % 2 else b"hello"), headers="Content-Encoding: gzip\\r\\n")',
        'reply(body=b"garbage", headers="X-Degraded: yes\\r\\n") if number % 2 else reply()',
    ],
)
def test_the_expected_text_is_looked_for_in_compressed_and_degraded_replies(project, wrong):
    project.server(f"return {wrong}")
    project.experiment(f'{SHORT}\nexpect_text = "hello"')
    found = project.figures()
    assert (found["ok_share"], found["failed_share"]) == (0.5, 0.5)


@pytest.mark.parametrize(
    ("coding", "encode"),
    [("gzip", gzip.compress), ("Deflate", zlib.compress), ("br", brotli.compress), ("zstd", zstd.compress)],
)
def test_each_content_coding_is_undone(coding, encode):
    assert (decoded(encode(b"hello"), coding), decoded(b"hello", coding)) == (b"hello", b"")


def test_no_value_of_n_is_sent_twice(project):
    project.server(f'{ECHO}\nreturn reply(headers="Set-Cookie: s=1\\r\\n")')
    mix = 'requests = [{ path = "/{n}", session = true }, { path = "/{n}" }, { path = "/{n}" }]'
    project.experiment(f'{SHORT}\nsessions = {{ count = 5, path = "/{{n}}" }}\n{mix}', path=None)
    project.figures()
    paths = [path for path, _, _ in received(project)]
    assert len(set(paths)) == len(paths) >= 38 or len(project.trials()) > 1


def test_graphql_and_binary_bodies_and_a_sessions_cookies_arrive_as_written(project):
    cookies = "Set-Cookie: s=old; Max-Age=0\\r\\nSet-Cookie: s=new\\r\\nSet-Cookie: admin=1; Path=/admin\\r\\n"
    project.server(f'{ECHO}\nreturn reply(headers="{cookies}")')
    (project.root / "experiments/image.bin").write_bytes(binary := bytes(range(256)) + b"{n}")
    mix = """requests = [
        { path = "/query", method = "POST", body = "{settings{key}}", placeholders = false },
        { path = "/image", method = "PUT", body_file = "image.bin" },
        { path = "/cart", session = true, headers = { cookie = "theme=dark" } },
        { path = "/filled", method = "PUT", body = "{key}é{n}{n}" },
    ]"""
    project.experiment(
        f'{SHORT}\nsessions = {{ count = 1, path = "/login" }}\nkeys = {{ count = 1 }}\n{mix}', path=None
    )
    assert project.figures()["ok_share"] == 1
    seen = received(project)
    assert {body for path, _, body in seen if path == "/query"} == {b"{settings{key}}"}
    assert {body for path, _, body in seen if path == "/image"} == {binary}
    assert all("\r\ncookie: theme=dark; s=new\r\n" in head for path, head, _ in seen if path == "/cart")
    numbers = [body.decode().removeprefix("1é") for path, _, body in seen if path == "/filled"]
    assert len(numbers) > 2
    assert all(twice == 2 * twice[: len(twice) // 2] for twice in numbers)
    assert not any("x-slot" in head for _, head, _ in seen)


@given(st.lists(st.integers(0, 3), max_size=4), st.randoms(use_true_random=False))
def test_interim_replies_are_dropped_however_they_are_split(interims, random):
    final, dropping = b"HTTP/1.1 200 OK\r\nContent-Length: 16\r\n\r\nHTTP/1.1 100\r\n\r\n", InterimFilter()
    for count in interims:
        dropping.request_sent()
        stream, passed = b"HTTP/1.1 103 Early Hints\r\nLink: a\r\n\r\n" * count + final, b""
        while stream:
            size = random.randint(1, 50)
            passed, stream = passed + dropping.passed(stream[:size]), stream[size:]
        assert passed == final


@pytest.mark.parametrize("pause_s", [0.05, 0])
def test_a_reply_that_never_ends_gets_a_message(project, pause_s):
    endless = f"""
        writer.write(b"HTTP/1.1 200 X\\r\\nTransfer-Encoding: chunked\\r\\n\\r\\n")
        while True:
            writer.write(b"100000\\r\\n" + b"x" * 2**20 + b"\\r\\n")
            await writer.drain(), await asyncio.sleep({pause_s})
    """
    project.server(endless)
    project.experiment(f"{SHORT}\ndeadline_ms = 500", service="ready_timeout_s = 3")
    done = project.run()
    assert (done.returncode, "got no whole reply" in done.stderr) == (3, True)
