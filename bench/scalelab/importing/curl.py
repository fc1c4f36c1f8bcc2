"""curl commands, as typed or as a browser's "Copy as cURL" gives them for a POSIX shell. Nothing in them is run."""

import argparse
import base64
import itertools
import re
import shlex
from functools import partial
from pathlib import Path
from typing import NoReturn
from urllib.parse import quote, unquote

from scalelab.definition.calls import FORM, MAX_TEXT_BODY
from scalelab.definition.url import parse_url
from scalelab.errors import BadInput
from scalelab.importing.recorded import Recorded, Traffic

# Bash's $'...' is the one kind of quoting that shlex lacks. The others are matched so that none is taken for it.
QUOTED = re.compile(
    r"""\$'((?:[^'\\]|\\.)*)'|'[^']*'|"(?:[^"\\]|\\.)*"|\\\r?\n|\\.|^[ \t]*\#[^\n]*""", re.DOTALL | re.MULTILINE
)
HEADER_OPTIONS = {("-A", "--user-agent"): "User-Agent", ("-e", "--referer"): "Referer", ("-b", "--cookie"): "Cookie"}
DATA_OPTIONS = ("-d", "--data", "--data-ascii", "--data-binary", "--data-raw", "--data-urlencode", "--json")
# These change only what curl shows, or how it connects.
QUIET_FLAGS = "-s -S -v -i -f -g -N -O -4 -6 -# --silent --show-error --verbose --include --fail --fail-with-body \
    --globoff --no-buffer --remote-name --progress-bar --http1.1 --http2 --path-as-is --no-progress-meter --basic"
QUIET_OPTIONS = "-o -w -D -c -m --output --write-out --dump-header --cookie-jar --max-time --connect-timeout --retry"
NOTED_FLAGS = {
    ("-L", "--location"): "Redirects are not followed. Give the last URL, or set expect_status.",
    ("-k", "--insecure"): "Certificates are always verified. Name a private CA in service.ca_file.",
    ("--compressed",): "Replies are not asked for compressed. To do so, add an Accept-Encoding header.",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"the curl command is not whole: {message.partition(':')[0]}.")


def read_curl(text: str) -> Traffic:
    if re.search(r'\^\r?\n|\^"', text):
        raise BadInput("this curl command is for Windows' cmd. Copy it as cURL (bash).")
    lexer = shlex.shlex(QUOTED.sub(_for_shlex, text), posix=True, punctuation_chars=";|<>")
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        words = list(lexer)
    except ValueError as error:
        raise BadInput(f"the curl command is not whole: {error}.") from None
    starts = [place for place, word in enumerate(words) if word == "curl" and words[place - 1 : place] != ["-A"]]
    traffic = Traffic("a curl command")
    for start, end in itertools.pairwise([*starts, len(words)]):
        _add(
            list(itertools.takewhile(lambda word: word not in (";", "|", ">", ">>", "&&"), words[start + 1 : end])),
            traffic,
        )
    return traffic


def _for_shlex(found: re.Match[str]) -> str:
    if found[1] is not None:
        return shlex.quote(re.sub(r"\\(?:x\w{2}|u\w{4}|[0-7]{1,3}|[nrt\\'\"])", _unescaped, found[1]))
    return "" if found[0].rstrip("\r\n") == "\\" or found[0].lstrip().startswith("#") else found[0]


def _unescaped(escape: re.Match[str]) -> str:
    return escape[0].encode().decode("unicode_escape", errors="replace")


def _parser() -> Parser:
    parser = Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("urls", nargs="*")
    parser.add_argument("--url", action="append", default=[])
    parser.add_argument("-X", "--request")
    parser.add_argument("-H", "--header", action="append", default=[])
    parser.add_argument("-F", "--form", "--form-string", action="append", default=[])
    parser.add_argument("-u", "--user")
    parser.add_argument("--oauth2-bearer")
    parser.add_argument("--cacert")
    parser.add_argument("-G", "--get", action="store_true")
    parser.add_argument("-I", "--head", action="store_true")
    for names, header in HEADER_OPTIONS.items():
        parser.add_argument(*names, dest="header", action="append", type=f"{header}: {{}}".format)
    for name in DATA_OPTIONS:
        parser.add_argument(name, dest="data", action="append", default=[], type=partial(_with_option, name))
    for flags, note in NOTED_FLAGS.items():
        parser.add_argument(*flags, dest="notes", action="append_const", const=note, default=[])
    parser.add_argument(*QUIET_FLAGS.split(), dest="quiet", action="store_true")
    parser.add_argument(*QUIET_OPTIONS.split(), dest="quiet")
    return parser


def _with_option(option: str, text: str) -> tuple[str, str]:
    return option, text


def _add(words: list[str], traffic: Traffic) -> None:
    options, unknown = _parser().parse_known_intermixed_args(words)
    if unknown:
        raise BadInput(
            f"scalelab does not know curl's {unknown[0].partition('=')[0][:30]}. Take it out, and import again."
        )
    if len(urls := [*options.urls, *options.url]) != 1:
        raise BadInput("the curl command must have one URL.")
    address = urls[0] if "://" in urls[0] else f"http://{urls[0]}"
    if in_url := re.match(r"(\w+://)([^/?]*)@(.*)", address, re.DOTALL):
        address, options.user = in_url[1] + in_url[3], options.user or unquote(in_url[2])
    url = parse_url(address, "the curl command's URL")
    traffic.origin = traffic.origin or url.origin
    if url.origin != traffic.origin:
        traffic.left_out["requests to other hosts"] += 1
        return
    traffic.notes += [*options.notes, *["Name the CA's certificate in service.ca_file."] * bool(options.cacert)]
    data, target, headers = "&".join(_data(*one) for one in options.data), url.target, dict[str, tuple[str, str]]()
    if options.get and data:
        target, data = f"{target}{'&' if '?' in target else '?'}{data}", ""
    is_json = any(name == "--json" for name, _ in options.data)
    given = (
        ["Content-Type: application/json", "Accept: application/json"]
        if is_json
        else [f"Content-Type: {FORM}"] * bool(data)
    )
    if options.user:
        given.append(f"Authorization: Basic {base64.b64encode(options.user.encode(errors='replace')).decode()}")
    if options.oauth2_bearer:
        given.append(f"Authorization: Bearer {options.oauth2_bearer}")
    for name, _, value in (header.partition(":") for header in (*given, *options.header)):
        headers[name.strip().lower()] = (name.strip(), value.strip())
    parts = tuple(map(_part, options.form))
    method = options.request or ("HEAD" if options.head else "POST" if data or parts else "GET")
    traffic.requests[
        Recorded(method.upper(), target, 0, tuple(one for one in headers.values() if one[1]), data, parts)
    ] += 1


def _data(option: str, text: str) -> str:
    if option == "--data-urlencode":
        name, equals, value = text.partition("=")
        return f"{name}{'=' if name else ''}{quote(value, safe='')}" if equals else quote(text, safe="")
    if option == "--data-raw" or not text.startswith("@"):
        return text
    try:
        with Path(text[1:]).open(encoding="utf-8-sig", newline="") as file:
            content = file.read(MAX_TEXT_BODY + 1)
    except OSError, UnicodeDecodeError:
        raise BadInput(f"{text[1:]} is not a text file. Import the command without it, and set body_file.") from None
    return content if option in ("--data-binary", "--json") else re.sub("[\r\n]", "", content)


def _part(text: str) -> tuple[str, str, str]:
    name, _, value = text.partition("=")
    return (name, "", value[1:].partition(";")[0].strip('"')) if value.startswith("@") else (name, value, "")
