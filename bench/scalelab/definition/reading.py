"""Read an experiment file. All that can be wrong with it is found here, before anything starts."""

import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from scalelab.definition import checks
from scalelab.definition.claims import resolve_claim, share_guards
from scalelab.definition.conversion import check_name, convert, read_toml
from scalelab.definition.data import Table, read_table
from scalelab.definition.experiment import Arm, ArmExtras, Experiment, ExperimentFile
from scalelab.definition.load_checks import check_path
from scalelab.definition.load_reading import LoadReader
from scalelab.definition.locating import EXPERIMENT_NAME, NAME_RULE
from scalelab.definition.metrics import BY_REQUEST, GROWTH, METRICS, STANDARD, USAGE, Figure
from scalelab.definition.placeholders import BUILT_IN, ENV
from scalelab.definition.settings import GENERAL, every_part, keys_of, resolve
from scalelab.definition.system import OwnSystem
from scalelab.definition.url import parse_url
from scalelab.errors import BadInput, printable
from scalelab.plugin import lab


def read_experiment(path: Path, changes: Mapping[str, Any] | None = None) -> Experiment:
    """`changes` are settings that override every arm's."""
    written = read_toml(path, ExperimentFile)
    try:
        if not EXPERIMENT_NAME.fullmatch(unicodedata.normalize("NFC", path.stem)):
            raise BadInput(NAME_RULE)
        return resolve_experiment(path, written, changes or {})
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


def resolve_experiment(path: Path, written: ExperimentFile, changes: Mapping[str, Any]) -> Experiment:
    own = _own_system(written)
    for name in written.data.keys() & {*BUILT_IN, ENV}:
        raise BadInput(f"data.{name}: {{{name}}} has a meaning already. Choose another name.")
    data = {name: read_table(one, path.parent, f"data.{name}") for name, one in written.data.items()}
    tables = written.arms or {"default": {}}
    arms = {name: _arm(name, table, written, own, changes, path.parent, data) for name, table in tables.items()}
    declared = {name: metric for arm in arms.values() for name, metric in arm.declared.items()}
    figures: dict[str, dict[Figure, None]] = {name: {} for name in arms}

    def want(figure: Figure, arm: str, where: str) -> None:
        checks.check_figure(figure, arms[arm], written.phases, where)
        figures[arm][figure] = None

    for index, shown in enumerate(written.figures):
        for name in arms:
            want(shown.figure, name, f"figures[{index}]")
    for metric in sorted(written.gate.tolerance_percent.keys() - GROWTH.keys()):
        for arm in arms.values():
            checks.check_figure(Figure(metric), arm, {}, "gate.tolerance_percent")
    claims = []
    for index, claim in enumerate(written.claims):
        checks.check_metric(claim.metric, declared, f"claims[{index}]")
        claims.append((claim, resolve_claim(claim, list(arms), declared, f"claims[{index}]")))
    for guard in list(share_guards(claims, declared)):
        claims.append(
            (guard, msgspec.structs.replace(resolve_claim(guard, list(arms), declared, "claims"), descriptive=True))
        )
    for index, (claim, resolved) in enumerate(claims):
        want(claim.figure, resolved.subject.arm, f"claims[{index}]")
        if resolved.over:
            want(claim.over_figure, resolved.over.arm, f"claims[{index}]")
    # The first claim's figure is the headline, so each arm reports it if it can.
    for name in arms if claims else ():
        with suppress(BadInput):
            want(claims[0][0].figure, name, "")
    return Experiment(
        name=path.stem,
        folder=path.absolute().parent,
        title=_one_line(written.title) or path.stem,
        question=_one_line(written.question),
        timing=written.timing,
        rounds=written.rounds,
        quick_scale=written.quick_scale,
        phases=written.phases,
        arms=tuple(
            replace(
                arm, figures=tuple(dict.fromkeys(_unasked(arm)) | figures[name]), named_figures=tuple(figures[name])
            )
            for name, arm in arms.items()
        ),
        claims=tuple(resolved for _, resolved in claims),
        tolerance_percent=written.gate.tolerance_percent,
    )


def _unasked(arm: Arm) -> list[Figure]:
    metrics = [*STANDARD, *(["skipped_share"] if arm.load.flows else [])]
    if arm.own:
        metrics += [*USAGE, *(["db_queries_per_request"] if "postgres" in arm.own.service.needs else []), *arm.declared]
    names = [*arm.load.names, *arm.load.flow_kinds] if arm.by_request and (arm.load.requests or arm.load.flows) else []
    return [*map(Figure, metrics), *(Figure(metric, request=name) for name in names for metric in BY_REQUEST)]


def _own_system(written: ExperimentFile) -> OwnSystem | None:
    if written.service is None:
        if written.processes or written.metrics:
            raise BadInput("[processes] and [metrics] go with a [service] of your own.")
        return None
    own = OwnSystem(service=written.service, processes=written.processes, metrics=written.metrics)
    own.check()
    paths = {f"processes.{name}.ready": one.ready for name, one in own.processes.items() if isinstance(one.ready, str)}
    paths |= {f"metrics.{name}.endpoint": metric.endpoint for name, metric in own.metrics.items()}
    for where, path in {"service.ready": own.service.ready, **paths}.items():
        check_path(path, where)
    taken = {*METRICS, "drain_s", *msgspec.structs.replace(own, metrics={}).declared}
    for name in taken & own.metrics.keys():
        raise BadInput(f"metrics.{name}: scalelab has a metric of this name. Choose another.")
    return own


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def _arm(
    name: str,
    table: dict[str, Any],
    written: ExperimentFile,
    own: OwnSystem | None,
    changes: Mapping[str, Any],
    folder: Path,
    data: Mapping[str, Table],
) -> Arm:
    where, known = f"arms.{name}", keys_of(GENERAL if own else every_part())
    extra_keys = [key for key in ArmExtras.__struct_fields__ if own or key not in ("env", "args", "url")]
    for key in table:
        check_name(key, [*known, *extra_keys], "key", where)
    extras = convert({key: value for key, value in table.items() if key in extra_keys}, ArmExtras, where)
    faults = sorted((*written.faults, *extras.faults), key=lambda fault: -1 if fault.at_s is None else fault.at_s)

    resolve(written.settings, "settings", own=bool(own))
    named = written.settings | {key: value for key, value in table.items() if key not in extra_keys}
    resolve(named, where, own=bool(own))
    # If one arm needs the proxies then all get them, so that the arms differ in nothing else.
    everywhere = [*written.faults, *(fault for other in written.arms.items() for fault in _own_faults(*other))]
    proxies = {"proxies": True} if any(fault.needs_store_proxy for fault in everywhere) else {}
    settings = resolve({**named, **changes, **proxies}, "--set", own=bool(own))

    by_replica = {}
    for number, differences in written.replica.items():
        if own or number > settings.stack.replicas:
            raise BadInput(f"replica.{number}: it needs the lab's own service, with at least {number} replicas.")
        for key in differences:
            check_name(key, keys_of([lab().replica_settings]), "setting", f"replica.{number}")
        by_replica[number] = resolve(differences, f"replica.{number}").named
    if extras.url and not (own and own.service.url):
        raise BadInput(f"{where}.url: it takes the place of service.url, and there is none.")
    url = extras.url or (own and own.service.url)
    reader = LoadReader(folder, data, parse_url(url, f"{where}.url" if extras.url else "service.url") if url else None)
    arm = Arm(
        name,
        settings,
        reader.read(written.load, extras.load, where),
        tuple(faults),
        own,
        by_replica,
        env=extras.env,
        args=extras.args,
        description=_one_line(extras.description),
        url=reader.url,
    )
    checks.check_faults(arm)
    if arm.own and (arm.env or arm.args):
        try:
            arm.own.check()
        except BadInput as error:
            raise BadInput(f"{where}: {error}") from None
    return arm


def _own_faults(name: str, table: dict[str, Any]) -> tuple[Any, ...]:
    return convert({"faults": table.get("faults", [])}, ArmExtras, f"arms.{name}").faults
