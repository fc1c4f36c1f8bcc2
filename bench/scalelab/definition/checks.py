"""The rules of an experiment file that types alone cannot state."""

from collections.abc import Collection

from scalelab.definition.conversion import check_name
from scalelab.definition.experiment import Arm
from scalelab.definition.faults import replica
from scalelab.definition.metrics import METRICS, Figure, metric_of
from scalelab.definition.settings import MAX_REPLICAS
from scalelab.errors import BadInput
from scalelab.plugin import lab


def check_faults(arm: Arm) -> None:
    replicas = arm.settings.stack.replicas
    if arm.url and (arm.faults or arm.settings.named or arm.args):
        raise BadInput(
            f"arm `{arm.name}`: scalelab does not run a service at a `url`, so it has no faults or settings."
        )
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
        known = [*arm.load.names, *arm.load.flow_kinds, *(one.name for one in arm.load.single_requests)]
        check_name(figure.request, known, "request", f"{where}.request")
        if source != "client" and len(arm.load.mix) > 1:
            raise BadInput(
                f"{where}.request: {figure.metric} is counted for the whole mix, and cannot be narrowed to one "
                "request. Give that request an arm of its own, with `load.requests`."
            )
    if arm.url and figure.metric in ("replica_share", "replica_share_spread", "moved_keys_share"):
        raise BadInput(f"{where}.metric: the replicas behind a `url` cannot be told apart.")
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
