"""The rules of an experiment file that types alone cannot state."""

import re
from collections.abc import Collection

from scalelab.definition.conversion import check_name
from scalelab.definition.experiment import Arm
from scalelab.definition.faults import replica
from scalelab.definition.metrics import METRICS, Figure, metric_of
from scalelab.definition.settings import MAX_REPLICAS
from scalelab.definition.workload import MAX_DURATION_S, MAX_REQUESTS, Call, Load
from scalelab.errors import BadInput
from scalelab.plugin import lab

HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
CONTROL = re.compile(r"[\x00-\x1f\x7f]")
MAX_HEADERS = 64_000
OWN_HEADERS = ("content-length", "transfer-encoding", "connection", "x-slot")


def check_path(path: str, where: str) -> None:
    if not path.startswith("/") or CONTROL.search(path):
        raise BadInput(f'{where}: give a path that starts with `/`, on one line, as in "/items".')


def check_call(call: Call, where: str) -> None:
    check_path(call.path, f"{where}.path")
    if call.method.upper() == "CONNECT":
        raise BadInput(f"{where}.method: CONNECT opens a tunnel, which has no reply to time.")
    if call.method.upper() == "HEAD" and call.expect_text:
        raise BadInput(f"{where}.expect_text: the reply to HEAD has no body to look in.")
    if sum(map(bool, (call.body, call.body_file, call.body_base64))) > 1:
        raise BadInput(f"{where}: give only one of `body`, `body_file` and `body_base64`.")
    if len(call.path) + sum(len(f"{name}: {value}".encode()) + 2 for name, value in call.headers.items()) > MAX_HEADERS:
        raise BadInput(f"{where}.headers: they are over the limit of {MAX_HEADERS:,} bytes.")
    if len({name.lower() for name in call.headers}) < len(call.headers):
        raise BadInput(f"{where}.headers: one name is given twice. Join its values with a comma.")
    for name, value in call.headers.items():
        if not HEADER_NAME.fullmatch(name) or CONTROL.search(value):
            raise BadInput(f"{where}.headers: {name!r} is not a header name with a value on one line.")
        if name.lower() in OWN_HEADERS:
            raise BadInput(f"{where}.headers: scalelab sets {name} itself.")


def check_load(load: Load, where: str) -> None:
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
    if load.open_loop and load.peak * (load.measured_s + load.warmup_s) > MAX_REQUESTS:
        raise BadInput(f"{where}: rate_rps x duration_s is over the limit of {MAX_REQUESTS:,} requests a trial.")
    if load.open_loop and load.think_ms:
        raise BadInput(f"{where}.think_ms: it goes with `users`, not with `rate_rps`.")
    if load.requests and any(getattr(load, key) != getattr(Call(), key) for key in Call.__struct_fields__):
        raise BadInput(f"{where}: with `requests`, each has its own path, method, headers, body and expectations.")
    for index, request in enumerate(load.mix):
        at = f"{where}.requests[{index}]" if load.requests else where
        check_call(request, at)
        if request.session and not load.sessions:
            raise BadInput(f"{at}.session: there is no [load.sessions] table to open sessions.")
    if load.sessions:
        check_call(load.sessions, f"{where}.sessions")


def check_faults(arm: Arm) -> None:
    replicas = arm.settings.stack.replicas
    if replicas + arm.spare_replicas > MAX_REPLICAS:
        raise BadInput(f"faults: arm `{arm.name}` would have over {MAX_REPLICAS} replicas.")
    for fault in arm.faults:
        where = f"faults: `{fault}` in arm `{arm.name}`"
        if (fault.at_s or 0) >= arm.load.measured_s:
            raise BadInput(f"{where}: at_s is not before the load's end, at {arm.load.measured_s:g} s.")
        replicas += fault.action == "add"
        try:
            fault.select([*map(replica, range(1, replicas + 1)), *arm.targets])
        except BadInput as error:
            raise BadInput(f"{where}: {error}") from None


def check_metric(name: str, declared: Collection[str], where: str) -> None:
    known = [*METRICS, *declared, *lab().metrics]
    check_name(name, [one for one in known if one != "call_us"], "metric", f"{where}.metric")


def check_figure(figure: Figure, arm: Arm, phases: dict[str, tuple[float, float]], where: str) -> None:
    check_metric(figure.metric, arm.declared, where)
    source = metric_of(figure.metric, arm.declared).source
    if figure.phase is not None and source == "own":
        raise BadInput(f"{where}.phase: {figure.metric} is read after the whole load, so it has no phases.")
    if figure.phase is not None:
        check_name(figure.phase, phases, "phase", f"{where}.phase")
        start_s, end_s = phases[figure.phase]
        if not start_s < end_s <= arm.load.measured_s + 1e-9:
            raise BadInput(f"phases.{figure.phase}: give [from_s, to_s] within the load's {arm.load.measured_s:g} s.")
    if figure.request is not None:
        check_name(
            figure.request, {*arm.load.names, *(one.name for one in arm.load.mix)}, "request", f"{where}.request"
        )
        if source != "client" and len(arm.load.mix) > 1:
            raise BadInput(
                f"{where}.request: {figure.metric} is counted for the whole mix, and cannot be narrowed to one "
                "request. Give that request an arm of its own, with `load.requests`."
            )
    if (figure.replica is None) == (figure.metric == "replica_share"):
        raise BadInput(f"{where}: `replica` and the metric `replica_share` go together.")
    if (figure.replica or 0) > arm.settings.stack.replicas + arm.spare_replicas:
        raise BadInput(f"{where}.replica: arm `{arm.name}` has no replica {figure.replica}.")
    counting = {
        "client",
        "process",
        *(target.group for target in arm.targets),
        *(("own", "calls") if arm.tables else ["system"]),
    }
    if source not in counting:
        counter = "lab" if source == "system" else source
        raise BadInput(f"{where}.metric: {figure.metric} is counted by the {counter}, which this experiment lacks.")
