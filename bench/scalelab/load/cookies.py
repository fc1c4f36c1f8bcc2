"""A session's cookies, kept and sent by the rules of RFC 6265."""

import re
import time
from collections.abc import Iterable
from http.cookiejar import http2time  # type: ignore[attr-defined]

# By name and path.
Jar = dict[tuple[str, str], str]


def jar_of(set_cookie_headers: Iterable[str]) -> Jar:
    """A cookie that names no path goes with every request, since the load's paths may lie outside the login's."""
    jar: Jar = {}
    for header in set_cookie_headers:
        (name, value), *rest = ([part.strip() for part in pair.partition("=")[::2]] for pair in header.split(";"))
        attributes = {key.lower(): text for key, text in rest}
        path = attributes["path"] if attributes.get("path", "").startswith("/") else "/"
        if _has_expired(attributes):
            jar.pop((name, path), None)
        elif name:
            jar[name, path] = value
    return jar


def _has_expired(attributes: dict[str, str]) -> bool:
    if re.fullmatch(r"-?[0-9]{1,18}", attributes.get("max-age", "")):
        return int(attributes["max-age"]) <= 0
    expires = attributes.get("expires", "")
    # http2time knows no date before 1970, which is where some servers put a deleted cookie.
    return bool(re.search(r"\b(0001|1[6-9]\d\d)\b", expires)) or (http2time(expires) or time.time() + 1) <= time.time()


def header_for(jar: Jar, path: str) -> str:
    """The cookies that go with a request for this path, those with the longest path first."""
    path = path.partition("?")[0]
    matching = [key for key in jar if path == key[1] or path.startswith(key[1].removesuffix("/") + "/")]
    return "; ".join(f"{key[0]}={jar[key]}" for key in sorted(matching, key=lambda key: -len(key[1])))
