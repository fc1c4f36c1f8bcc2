"""What must not be written to a file. Each such value becomes `{env.NAME}`."""

import json
import re
from collections.abc import Iterable
from urllib.parse import parse_qsl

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
# A JWT, a key with a vendor's prefix, a password in a URL, or a long run of both cases and digits.
SECRET_SHAPE = re.compile(
    r"eyJ[\w-]{8,}\.|\b(?:[srp]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AKIA|sk-)[\w-]{8,}|://[^/@\s]+:[^/@\s]+@|"
    r"-----BEGIN|\A(?=[^A-Z]*[A-Z])(?=[^a-z]*[a-z])(?=\D*\d)[\w+/=.-]{24,}\Z"
)
MIN_REPEATED_LENGTH = 8


def is_secret_name(name: str) -> bool:
    return bool(SECRET_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


class Credentials:
    def __init__(self, requests: Iterable[Recorded]) -> None:
        # By variable, what the user must put in it.
        self.variables: dict[str, str] = {}
        self.dropped_headers: set[str] = set()
        # A credential in a header may turn up again anywhere, under any name.
        headers = {header for request in requests for header in request.headers if _is_credential(header[0].lower())}
        words = {word for _, value in headers for word in re.split(r"[;\s]+|=(?!=*(?:[;\s]|\Z))", value)}
        known = sorted(word for word in words if len(word) >= MIN_REPEATED_LENGTH and not word.isalpha())
        self._known = re.compile("|".join(map(re.escape, known))) if known else None

    def looks_secret(self, value: str) -> bool:
        if len(value) < MIN_REPEATED_LENGTH:
            return False
        return bool(SECRET_SHAPE.search(value) or (self._known and self._known.search(value)))

    def placeholder(self, name: str, meaning: str) -> str:
        variable = re.sub(r"\W+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name), flags=re.ASCII).strip("_").upper()
        # Not PATH, USER or HOME, which every shell has set.
        variable = variable if is_secret_name(variable) and not variable[0].isdigit() else f"SECRET_{variable}"
        variable = "PASSWORD" if variable == "PWD" else variable
        self.variables.setdefault(variable, meaning)
        return f"{{env.{variable}}}"

    def field(self, name: str, value: str) -> str:
        if value and (is_secret_name(name) or self.looks_secret(value) or _holds_secret(value)):
            return self.placeholder(name, f"the value of `{name}`")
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
                kept[name] = scheme[0] + self.placeholder(*variable)
            elif _is_credential(lower) or self.looks_secret(value):
                kept[name] = self.placeholder(name, f"the whole {name} header")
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
        except (ValueError, RecursionError):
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
            return {key: self._without_secrets(key, one, is_secret=is_secret) for key, one in value.items()}
        if isinstance(value, list):
            return [self._without_secrets(name, one, is_secret=is_secret) for one in value]
        if isinstance(value, str):
            if value and (is_secret or self.field(name, value) != value):
                return self.placeholder(name, f"the value of `{name}`")
            return re.sub(r"\{(?=[A-Za-z_])", "\1", value.replace("\0", "").replace("\1", ""))
        if is_secret and type(value) in (int, float):
            return f"\0{self.placeholder(name, f'the value of `{name}`')}\0"
        return value


def _holds_secret(text: str) -> bool:
    """As a URL, a GraphQL query or JSON within a value may."""
    return any(
        is_secret_name(name) for name in re.findall(r"""([\w-]{2,40})\\?["']?\s*(?:=|:\s*\\?["'])""", text[:100_000])
    )


def _is_credential(header: str) -> bool:
    return header not in PLAIN_HEADERS and not DROPPED_HEADERS.fullmatch(header) and not FRESH_HEADERS.fullmatch(header)
