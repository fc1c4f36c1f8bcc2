"""The rules of `[load]` that types alone cannot state."""

import re
from collections.abc import Collection, Iterator, Mapping

from scalelab.definition.calls import Call
from scalelab.definition.data import Table
from scalelab.definition.placeholders import BUILT_IN, ENV, PLACEHOLDER, check_placeholders, source_of
from scalelab.definition.workload import MAX_DURATION_S, MAX_REQUESTS, Flow, Load
from scalelab.errors import BadInput

HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
CONTROL = re.compile(r"[\x00-\x1f\x7f]")
MAX_HEADERS = 64_000
MAX_KINDS_AND_STEPS = 500
OWN_HEADERS = ("content-length", "transfer-encoding", "connection", "x-slot")
BODY_KEYS = ("body", "form", "multipart", "body_template", "body_file", "body_base64")


def check_path(path: str, where: str) -> None:
    if not path.startswith("/") or CONTROL.search(path):
        raise BadInput(f'{where}: give a path that starts with `/`, on one line, as in "/items".')


def check_one_body(call: Call, where: str) -> None:
    if len(given := [key for key in BODY_KEYS if getattr(call, key)]) > 1:
        raise BadInput(f"{where}: give only one of `{given[0]}` and `{given[1]}`.")


def check_load(load: Load, where: str, tables: Mapping[str, Table] | None = None) -> None:
    """`tables` are all of the file's, so that a mistyped name can be matched with one."""
    _check_pace(load, where)
    _check_names(load, where)
    if (load.requests or load.flows) and _keys_of_a_call(load) - {"headers"}:
        raise BadInput(f"{where}: with `requests` or `flows`, each has its own path, method, body and expectations.")
    tables, of_session = tables or load.data, set[str]()
    if sessions := load.sessions:
        if sessions.steps and _keys_of_a_call(sessions):
            raise BadInput(f"{where}.sessions: with `steps`, each has its own path, method, headers and body.")
        places = [f"{where}.sessions.steps[{n}]" for n in range(len(sessions.steps))] or [f"{where}.sessions"]
        of_session = _check_flow(sessions.flow, places, (), tables)
    for flow, places in zip(load.all_flows, _places(load, where), strict=True):
        at = places[0].partition(".steps")[0]
        if flow.session and not sessions:
            raise BadInput(f"{at}.session: there is no [load.sessions] table to open sessions.")
        own = {name for step in flow.steps for name in step.save}
        for name in () if flow.session else (name for name in of_session - own if flow.uses(f"{{{name}}}")):
            raise BadInput(f"{at}: {{{name}}} is a session's value. Set `session = true` here.")
        if load.open_loop and flow.steps[-1].think_ms:
            raise BadInput(f"{places[-1]}.think_ms: with `rate_rps`, nothing follows the last reply.")
        _check_flow(flow, places, of_session if flow.session else (), tables)


def _places(load: Load, where: str) -> Iterator[list[str]]:
    """Where the file has each step of each flow."""
    if not (load.requests or load.flows):
        yield [where]
    yield from ([f"{where}.requests[{index}]"] for index in range(len(load.requests)))
    for index, flow in enumerate(load.flows):
        yield [f"{where}.flows[{index}].steps[{place}]" for place in range(len(flow.steps))]


def _keys_of_a_call(call: Call) -> set[str]:
    return {key for key in Call.__struct_fields__ if getattr(call, key) != getattr(Call(), key)}


def _check_pace(load: Load, where: str) -> None:
    if load.stages and (load.rate_rps, load.users, load.duration_s) != (None, None, None):
        raise BadInput(f"{where}: with `stages`, each stage has its own duration_s, and rate_rps or users.")
    if {(stage.rate_rps is None, stage.users is None) for stage in load.all_stages} not in (
        {(True, False)},
        {(False, True)},
    ):
        raise BadInput(f"{where}: give either `rate_rps` or `users`, and the same one in every stage.")
    if not load.measured_s:
        raise BadInput(f"{where}: `duration_s` is missing.")
    if not load.peak:
        raise BadInput(f"{where}: `rate_rps` or `users` must be above 0.")
    if load.measured_s > MAX_DURATION_S:
        raise BadInput(f"{where}.stages: they last over {MAX_DURATION_S} s.")
    flows = load.all_flows
    mean_steps = sum(flow.weight * len(flow.steps) for flow in flows) / sum(flow.weight for flow in flows)
    if load.open_loop and load.peak * (load.measured_s + load.warmup_s) * mean_steps > MAX_REQUESTS:
        raise BadInput(f"{where}: rate_rps x duration_s is over the limit of {MAX_REQUESTS:,} requests a trial.")
    if load.open_loop and load.think_ms:
        raise BadInput(f"{where}.think_ms: it goes with `users`, not with `rate_rps`. A flow has its own think_ms.")


def _check_names(load: Load, where: str) -> None:
    names = [*load.names, *(flow.name for flow in load.flows)]
    if len(load.names) > MAX_KINDS_AND_STEPS:
        raise BadInput(f"{where}: it has over {MAX_KINDS_AND_STEPS} kinds of request and step.")
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise BadInput(f"{where}: two requests, flows or steps are named `{repeated}`.")


def _check_flow(flow: Flow, places: list[str], inherited: Collection[str], tables: Mapping[str, Table]) -> set[str]:
    """Return the names of the values that it has by its end."""
    saved = set(inherited)
    for step, where in zip(flow.steps, places, strict=True):
        _check_call(step, where)
        check_placeholders(step, sorted(saved), tables, where)
        for name, source in step.save.items():
            if name in (*BUILT_IN, ENV, *tables):
                raise BadInput(f"{where}.save: {{{name}}} has a meaning already. Choose another name.")
            reads_body = source_of(source, f"{where}.save.{name}").kind in ("json", "between")
            if reads_body and (step.header("accept-encoding") or "identity").strip().lower() != "identity":
                raise BadInput(f"{where}.save: a compressed body cannot be read. Drop this step's Accept-Encoding.")
        saved |= step.save.keys()
    return saved


def _check_call(call: Call, where: str) -> None:
    # A whole path may be a value, such as a saved Location.
    check_path(f"/{call.path}" if call.placeholders and PLACEHOLDER.match(call.path) else call.path, f"{where}.path")
    check_one_body(call, where)
    if call.method.upper() == "CONNECT":
        raise BadInput(f"{where}.method: CONNECT opens a tunnel, which has no reply to time.")
    if call.method.upper() == "HEAD" and call.expect_text:
        raise BadInput(f"{where}.expect_text: the reply to HEAD has no body to look in.")
    if call.multipart and call.header("content-type"):
        raise BadInput(f"{where}.headers: with `multipart`, scalelab sets Content-Type itself.")
    if len(call.path) + sum(len(f"{name}: {value}".encode()) + 2 for name, value in call.headers.items()) > MAX_HEADERS:
        raise BadInput(f"{where}.headers: they are over the limit of {MAX_HEADERS:,} bytes.")
    if len({name.lower() for name in call.headers}) < len(call.headers):
        raise BadInput(f"{where}.headers: one name is given twice. Join its values with a comma.")
    for name, value in call.headers.items():
        if not HEADER_NAME.fullmatch(name) or CONTROL.search(value):
            raise BadInput(f"{where}.headers: {name!r} is not a header name with a value on one line.")
        if name.lower() in OWN_HEADERS:
            raise BadInput(f"{where}.headers: scalelab sets {name} itself.")
        if name.lower() == "upgrade":
            raise BadInput(f"{where}.headers: Upgrade opens a stream, such as a WebSocket, which has no reply to time.")
