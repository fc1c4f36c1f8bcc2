"""The recorder's parsers and escapes, against Python's own."""

import html
import json
from email.utils import formatdate
from urllib.parse import unquote_to_bytes, urljoin, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lua import lua

texts = st.text(st.one_of(st.sampled_from('"\\{}[],: \n\r\0&=/?#%<>;.é😀'), st.characters(codec="utf-8")), max_size=12)
documents = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(texts, inner, max_size=4),
)


def members(value, keys=()):
    yield keys, value
    for key, one in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield from members(one, (*keys, str(key)))


@settings(max_examples=25)
@given(st.lists(documents, min_size=10, max_size=10), st.booleans(), st.sampled_from([None, 1]))
def test_every_member_of_a_json_document_is_found_and_nothing_else(tmp_path, some, as_ascii, indent):
    cases = [
        (json.dumps(one, ensure_ascii=as_ascii, indent=indent), *member) for one in some for member in members(one)
    ]
    found = lua(tmp_path, "return {extract.json(case[1], case[2])}", [case[:2] for case in cases])
    for (_, _, value), result in zip(cases, found, strict=True):
        assert (json.loads(result[2]) if result else None) == value
        assert not isinstance(value, str) or result[1].decode() == value
    absent = [(text, [*keys, key]) for text, keys, _ in cases for key in ("no such member", "9" * 13)]
    assert not any(lua(tmp_path, "return extract.json(case[1], case[2])", absent))


def test_a_body_that_is_not_whole_json_has_no_value_and_raises_nothing(tmp_path):
    whole = '{"a": [1, {"b\\"": "x\\\\"}, []], "c": {"d": "y"}}'
    cases = [*(whole[:size] for size in range(len(whole) - 3)), "<html>", "{{{{", '{"c" "d"}', "[,,,"]
    assert lua(tmp_path, 'return extract.json(case, {"c", "d"})', [*cases, whole]) == [*[None] * len(cases), b"y"]


@settings(max_examples=10)
@given(st.lists(texts, min_size=40, max_size=40))
def test_a_value_reads_back_whole_from_each_place(tmp_path, values):
    values += [".", "..", "007", "1e5", "-0.5", "1.", "null"]
    body = """local all = { read = extract.between("<" .. escapes.xml(case) .. ">", {"<", ">"}, true) }
        for name, escape in pairs(escapes) do all[name] = escape(case) end return all"""
    for value, written in zip(values, lua(tmp_path, body, values), strict=True):
        assert json.loads(b'"' + written[b"json_string"] + b'"') == value == written[b"read"].decode()
        assert json.loads(written[b"json_value"]) == value or written[b"json_value"].decode() == value
        assert not isinstance(json.loads(written[b"json_value"]), list | dict)
        for place in (b"query", b"segment"):
            assert unquote_to_bytes(written[place]).decode() == value
            assert not set(written[place]) & set(b"/?&=#+ ;")
        assert written[b"segment"] not in (b".", b"..")
        assert not set(written[b"header"] + written[b"target"] + written[b"filename"]) & set(b"\r\n\0")
        assert b";" not in written[b"cookie"]
        assert html.unescape(written[b"xml"].decode()) == value


NOW = 1_800_000_000
JAR = """local jar = {}
    for _, header in ipairs(case[1]) do cookies.take(jar, {["set-cookie"] = header}, case[2], 1800000000) end
    return cookies.header(jar, case[3], case[4])"""


@pytest.mark.parametrize(
    ("headers", "set_at", "path", "later_s", "sent"),
    [
        (["a=1", "b=1", "a=2"], "/", "/", 0, b"a=2; b=1"),
        (["a=1", "a=; Expires=Thu, 01 Jan 1970 00:00:00 GMT"], "/", "/", 0, None),
        (["a=1", "a=; expires=Thu, 01-Jan-70 00:00:01 GMT", "a=3; Secure"], "/", "/", 0, b"a=3"),
        (["a=1", "a=; expires=Mon, 01 Jan 0001 00:00:00 GMT"], "/", "/", 0, None),
        (["a=1; Max-Age=60; Expires=Thu, 01 Jan 1970 00:00:00 GMT"], "/", "/", 59, b"a=1"),
        (["a=1; max-age=60"], "/", "/", 60, None),
        (["a=1; Expires=Fri, 31 Dec 9999 23:59:59 GMT", "b=2; Expires=soon"], "/", "/", 0, b"a=1; b=2"),
        (["a=1; Path=/", " b = x=y ; Path=/api"], "/", "/api/cart?x", 0, b"b=x=y; a=1"),
        (["a=1; Path=/api"], "/", "/apiary", 0, None),
        (["a=1"], "/auth/login?next=/a/b", "/auth/me", 0, b"a=1"),
        (["a=1"], "/auth/login", "/cart", 0, None),
        (["a=1"], "/login?next=/a/b", "/cart", 0, b"a=1"),
    ],
)
def test_cookies_are_kept_as_a_browser_keeps_them(tmp_path, headers, set_at, path, later_s, sent):
    assert lua(tmp_path, JAR, [(headers, set_at, path, NOW + later_s)]) == [sent]


@settings(max_examples=5)
@given(st.lists(st.integers(1, 10**9), min_size=30, max_size=30))
def test_a_cookie_expires_in_the_second_that_its_date_names(tmp_path, lives_s):
    dated = [([f"a=1; Expires={formatdate(NOW + life_s, usegmt=True)}"], NOW + life_s) for life_s in lives_s]
    cases = [(headers, "/", "/", end - early_s) for headers, end in dated for early_s in (1, 0)]
    assert lua(tmp_path, JAR, cases) == [b"a=1", None] * len(lives_s)


def test_a_saved_link_is_read_as_a_browser_reads_it(tmp_path):
    base = "/shop/things/7?page=1"
    links = [
        "?page=2",
        "8",
        "../other/8?a=b/../c",
        "./8/",
        "/top",
        "//elsewhere/a",
        "https://elsewhere/a?b",
        "../../../up",
    ]
    found = lua(tmp_path, "return escapes.target(case[1], case[2])", [[link, base] for link in links])
    joined = (urlsplit(urljoin(f"http://here{base}", link)) for link in links)
    assert found == [one._replace(scheme="", netloc="").geturl().encode() for one in joined]
