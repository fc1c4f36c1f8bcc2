"""What must not be written to a file. Each such value becomes `{env.NAME}`."""

import base64
import functools
import heapq
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from urllib.parse import parse_qsl, unquote_plus

from scalelab.definition.calls import FORM
from scalelab.definition.load_checks import HEADER_NAME
from scalelab.importing.recorded import Recorded

# Only these headers are written as they are. Any other may be a credential.
PLAIN_HEADERS = ("accept", "accept-language", "content-type", "user-agent", "x-requested-with", "prefer", "range")
# These belong to one connection, one page or one cached copy.
DROPPED_HEADERS = re.compile(
    r":.*|sec-.*|if-.*|proxy-.*|host|connection|keep-alive|content-length|transfer-encoding|te|upgrade.*|expect|referer|"
    r"origin|accept-encoding|cache-control|pragma|priority|dnt|alt-used|traceparent|tracestate|baggage|sentry-trace|x-slot"
)
FRESH_HEADERS = re.compile(r"(x-)?(idempotency-key|request-id|correlation-id)")
SECRET_NAME = re.compile(
    r"pass(?!enger|port)|pwd|secret|token|credential|session|cookie|csrf|xsrf|signature|jwt|bearer|apikey|sessid|cvv|cvc|"
    r"auth(?!or(?!i))|(?<![a-z])(key|sig|sid|otp|totp|pin|code|pw|nonce|assertion|ticket|hmac|card)(?![a-z])"
)
# These hold one of those words, and are plain data.
PLAIN_NAME = re.compile(
    r"(country|zip|post(al)?|area|currency|lang(uage)?|status|region|state|sort|product)[_-]?(code|key)"
)
# A JWT, a key with a vendor's prefix, a password in a URL, a header's value, or a long run of both cases and digits.
SECRET_SHAPE = re.compile(
    r"eyJ[\w-]{8,}\.|\b(?:[srp]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AKIA|sk-)[\w-]{8,}|://[^/@\s]*:[^/@\s]+@|"
    r"-----BEGIN|\A(?:Bearer|Basic|Token) [\w+/=.~-]{8,}\Z|\d{5,}:[\w-]{20,}|"
    r"\A(?=[^A-Z]*[A-Z])(?=[^a-z]*[a-z])(?=\D*\d)[\w+/=.-]{24,}\Z"
)
# A field of a query, a form or JSON.
FIELD = re.compile(r"""(?:\A|[?&])([\w.%\[\]-]{1,60})=([^&]+)|"([^"\\]{1,60})"\s*:\s*"([^"\\]+)\"""")
MIN_REPEATED_LENGTH, MIN_PASSWORD_LENGTH = 8, 4
# With more, a known secret is found only where it is a whole value.
MAX_SEARCHED = 200


@functools.lru_cache(maxsize=10_000)
def is_secret_name(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return bool(SECRET_NAME.search(PLAIN_NAME.sub("", words)))


class Credentials:
    def __init__(self, requests: Iterable[Recorded]) -> None:
        # By variable, what the user must put in it.
        self.variables: dict[str, str] = {}
        self.dropped_headers: set[str] = set()
        self._values: defaultdict[str, set[str]] = defaultdict(set)
        # A credential may turn up again anywhere, under any name.
        self._known = set(_secrets_in(requests))
        long = heapq.nsmallest(MAX_SEARCHED, (one for one in self._known if len(one) >= MIN_REPEATED_LENGTH))
        self._within = re.compile("|".join(map(re.escape, long))) if long else None

    def looks_secret(self, value: str) -> bool:
        if value in self._known or len(value) < MIN_REPEATED_LENGTH:
            return value in self._known
        return bool(SECRET_SHAPE.search(value) or (self._within and self._within.search(value)))

    def meaning(self, variable: str) -> str:
        count = len(self._values[variable])
        return self.variables[variable] + f". It stands for {count:,} different values" * (count > 1)

    def placeholder(self, name: str, meaning: str, value: str) -> str:
        variable = re.sub(r"\W+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name), flags=re.ASCII).strip("_").upper()
        # Not PATH, USER or HOME, which every shell has set.
        variable = variable if is_secret_name(variable) and not variable[0].isdigit() else f"SECRET_{variable}"
        variable = "PASSWORD" if variable == "PWD" else variable
        self.variables.setdefault(variable, meaning)
        self._values[variable].add(value)
        return f"{{env.{variable}}}"

    def field(self, name: str, value: str) -> str:
        if value and (is_secret_name(name) or self.looks_secret(value) or _holds_secret(value)):
            return self.placeholder(name, f"the value of `{name}`", value)
        return value

    def headers(self, request: Recorded) -> dict[str, str]:
        kept = {}
        for name, value in request.headers:
            lower = name.lower()
            if DROPPED_HEADERS.fullmatch(lower) or not HEADER_NAME.fullmatch(name):
                self.dropped_headers |= {lower} if HEADER_NAME.fullmatch(name) else set()
            elif FRESH_HEADERS.fullmatch(lower):
                kept[name] = "{uuid}"
            elif lower == "authorization" and (scheme := re.match(r"(?i)(bearer|token|basic) ", value)):
                is_basic = scheme[1].lower() == "basic"
                variable = ("BASIC_AUTH", "user:password in base64") if is_basic else ("TOKEN", "the token alone")
                kept[name] = scheme[0] + self.placeholder(*variable, value)
            elif _is_credential(lower) or self.looks_secret(value):
                kept[name] = self.placeholder(name, f"the whole {name} header", value)
            elif not (lower == "content-type" and request.parts):
                kept[name] = " ".join(value.split())
        return kept

    def body(self, request: Recorded) -> dict[str, object] | None:
        """As the keys of a request. None if it is of a kind in which a credential could not be told."""
        if request.parts:
            return {
                "multipart": {
                    name: {"file": file} if file else self.field(name, text) for name, text, file in request.parts
                }
            }
        if not request.body:
            return {}
        try:
            document = json.loads(request.body)
        except ValueError, RecursionError:
            content_type = next((value for name, value in request.headers if name.lower() == "content-type"), "")
            if FORM not in content_type or not re.fullmatch(
                r"[\w.%\[\]-]+=[^&]*(&[\w.%\[\]-]+(=[^&]*)?)*&?", request.body
            ):
                return None
            fields: dict[str, list[str]] = {}
            for name, value in parse_qsl(request.body, keep_blank_values=True):
                fields.setdefault(name, []).append(self.field(name, value))
            return {"form": {name: values[0] if len(values) == 1 else values for name, values in fields.items()}}
        # An escaped brace is the same JSON, and no placeholder.
        text = json.dumps(self._without_secrets("body", document, is_secret=False), ensure_ascii=False)
        return {"body": text.replace('"\\u0000', "").replace('\\u0000"', "").replace("\\u0001", "\\u007b")}

    def _without_secrets(self, name: str, value: object, *, is_secret: bool) -> object:
        is_secret |= is_secret_name(name)
        if isinstance(value, dict):
            # A field may be spelt {"name": "password", "value": ...}.
            label = next((one for key, one in value.items() if key.lower() in ("name", "key", "field")), "")
            names: dict[str, str] = {"value": label} if isinstance(label, str) and is_secret_name(label) else {}
            return {
                key: self._without_secrets(names.get(key.lower()) or key, one, is_secret=is_secret)
                for key, one in value.items()
            }
        if isinstance(value, list):
            return [self._without_secrets(name, one, is_secret=is_secret) for one in value]
        if isinstance(value, str):
            if value and (is_secret or self.field(name, value) != value):
                return self.placeholder(name, f"the value of `{name}`", value)
            return re.sub(r"\{(?=[A-Za-z_])", "\1", value.replace("\0", "").replace("\1", ""))
        if is_secret and type(value) in (int, float):
            return f"\0{self.placeholder(name, f'the value of `{name}`', str(value))}\0"
        return value


def _secrets_in(requests: Iterable[Recorded]) -> Iterator[str]:
    headers, fields = set[tuple[str, str]](), set[tuple[str, str]]()
    for request in requests:
        headers.update(request.headers)
        fields.update((name, text) for name, text, _ in request.parts)
        for text in (request.target, request.body) if request.body or "=" in request.target else ():
            for name, value, json_name, json_value in FIELD.findall(text):
                if is_secret_name(name or json_name):
                    fields.add((name or json_name, json_value or unquote_plus(value)))
    for name, value in headers:
        if _is_credential(name.lower()):
            words = re.split(r"[;\s]+|=(?!=*(?:[;\s]|\Z))", value)
            yield from (word for word in words if len(word) >= MIN_REPEATED_LENGTH and not word.isalpha())
            if value.lower().startswith("basic "):
                with suppress(ValueError):
                    fields.add(("password", base64.b64decode(value[6:]).decode().partition(":")[2]))
    for name, value in fields:
        is_password = re.search("pass|pwd|secret", name.lower()) and value not in ("true", "false", "null")
        if is_secret_name(name) and len(value) >= (MIN_PASSWORD_LENGTH if is_password else MIN_REPEATED_LENGTH):
            yield value


def _holds_secret(text: str) -> bool:
    """As a URL, a GraphQL query or JSON within a value may."""
    return any(
        is_secret_name(name) for name in re.findall(r"""([\w-]{2,40})\\?["']?\s*(?:=|:\s*\\?["'])""", text[:100_000])
    )


def _is_credential(header: str) -> bool:
    return header not in PLAIN_HEADERS and not DROPPED_HEADERS.fullmatch(header) and not FRESH_HEADERS.fullmatch(header)
