"""`scalelab import`."""

import gc
import gzip
import io
import itertools
import re
import shlex
import sys
import zlib
from pathlib import Path
from typing import BinaryIO, cast

from scalelab.definition.locating import EXPERIMENT_NAME, NAME_RULE, OWN_FOLDER
from scalelab.definition.reading import read_experiment
from scalelab.definition.url import parse_url
from scalelab.errors import BadInput, printable
from scalelab.importing.access_log import read_log
from scalelab.importing.credentials import Credentials
from scalelab.importing.curl import read_curl
from scalelab.importing.har import read_har
from scalelab.importing.recorded import Traffic
from scalelab.importing.routes import routes_of
from scalelab.importing.writing import describe, experiment_text
from scalelab.results.files import write_atomically

CURL = re.compile(r"\s*(?:#.*\s*)*(?:\$ )?curl\s")
USUAL_URL = "http://127.0.0.1:8000"
MAX_DOCUMENT_BYTES = 500_000_000
MAX_LINE_BYTES = 1_000_000


def import_traffic(source: str, name: str, url: str | None) -> None:
    if not EXPERIMENT_NAME.fullmatch(name):
        raise BadInput(f"--name: {NAME_RULE}")
    path, data_folder = OWN_FOLDER / f"{name}.toml", OWN_FOLDER / name
    if taken := next(filter(Path.exists, (path, data_folder)), None):
        raise BadInput(f"{taken} exists. Choose another --name, or remove it.")
    if url and parse_url(url, "--url").target != "/":
        raise BadInput("--url: give the scheme, host and port alone. The paths come from the source.")
    # A large log makes millions of small objects, and no cycles.
    gc.disable()
    traffic = read_curl(source) if CURL.match(source) else _read_file(source)
    credentials = Credentials(traffic.requests)
    written = describe(routes_of(traffic, credentials), traffic, credentials)
    left_out = [f"Left out: {count:,} {reason}." for reason, count in traffic.left_out.most_common()]
    if not written.requests:
        raise BadInput(
            " ".join(["There is no request to import from this curl command, HAR file or access log.", *left_out])
        )

    target = parse_url(url or traffic.origin or USUAL_URL, "--url")
    used = {key: credentials.meaning(key) for key in credentials.variables if f"{{env.{key}}}" in str(written.requests)}
    for table, text in written.tables.items():
        write_atomically(data_folder / f"{table}.csv", text.encode(errors="replace"))
    write_atomically(path, printable(experiment_text(name, target.origin, traffic.kind, written, used)).encode())

    data = f", with their values in {data_folder}/" if written.tables else ""
    lines = [f"Wrote {path}: {written.imported:,} request(s) as {len(written.requests)} kind(s){data}.", *left_out]
    lines += [f"Left out these headers: {', '.join(sorted(credentials.dropped_headers))}."] * bool(
        credentials.dropped_headers
    )
    lines += [*dict.fromkeys(traffic.notes), *(f"Set {key} in the environment: {one}." for key, one in used.items())]
    lines += [f"A log names no service, so it is {USUAL_URL}. Change service.url."] * (not (url or traffic.origin))
    try:
        read_experiment(path)
    except BadInput as error:
        lines.append(f"It needs an edit before it can run: {error}")
    allowed = "" if target.is_loopback else f" --allow-host {target.host}"
    lines.append(f"Read it before you commit it, then run: scalelab run {shlex.quote(name)}{allowed}")
    print(printable("\n".join(lines)))


def _read_file(source: str) -> Traffic:
    try:
        with (
            sys.stdin.buffer
            if source == "-"
            else (gzip.open if source.endswith(".gz") else open)(source, "rb") as opened
        ):
            return _read(cast(BinaryIO, opened))
    except (OSError, EOFError, zlib.error) as error:
        # What is no file may be a command, with a credential in it.
        where = source if " " not in source or Path(source[:200]).exists() else "SOURCE"
        raise BadInput(f"{where}: {getattr(error, 'strerror', None) or 'the file is damaged'}.") from None


def _read(file: BinaryIO) -> Traffic:
    start = file.read(4096)
    if b"\0" in start:
        raise BadInput("the file is not UTF-8 text. Save it as UTF-8, or unpack it.")
    beginning = start.decode("utf-8-sig", errors="replace")
    if not (CURL.match(beginning) or re.match(r'\s*\{\s*"(log|_\w*)"\s*:\s*[{]', beginning)):
        rest = iter(lambda: file.readline(MAX_LINE_BYTES), b"")
        return read_log(itertools.chain(io.BytesIO(start + file.readline(MAX_LINE_BYTES)), rest))
    content = start + file.read(MAX_DOCUMENT_BYTES)
    if len(content) > MAX_DOCUMENT_BYTES:
        raise BadInput(f"the file is over {MAX_DOCUMENT_BYTES // 10**6} MB.")
    try:
        return (read_curl if CURL.match(beginning) else read_har)(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise BadInput("the file is not UTF-8. Save it as UTF-8.") from None
