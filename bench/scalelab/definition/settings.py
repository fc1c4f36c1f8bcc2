"""One flat set of settings, split among the stack, the balancer and the service."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from scalelab.definition.conversion import Record, check_name, convert
from scalelab.errors import BadInput
from scalelab_lb import settings as lb
from scalelab_service import settings as service

MAX_REPLICAS = 32
MAX_DATABASE_CONNECTIONS = 1000


class StackSettings(Record, frozen=True, kw_only=True):
    preset: Annotated[Literal["bare", "protected"], Meta(description="Where the other settings start from")] = "bare"
    replicas: Annotated[int, Meta(ge=1, le=MAX_REPLICAS, description="Replicas behind HAProxy")] = 1
    workers: Annotated[int, Meta(ge=1, le=32, description="Granian workers a replica")] = 1
    redis_shards: Annotated[int, Meta(ge=1, le=16, description="Redis processes, on a hash ring")] = 1
    service_cores: Annotated[int, Meta(ge=1, le=1024, description="Cores for the replicas in a pinned trial")] = 1
    section_ms: Annotated[float, Meta(ge=0, le=60_000, description="Time that a catalog service needs a call")] = 0
    proxies: Annotated[
        bool, Meta(description="Put a proxy before Postgres and Redis, so that they can be slow, fail or hang")
    ] = False


PARTS: dict[type[msgspec.Struct], Mapping[str, object]] = {
    StackSettings: {"replicas": 3},
    lb.BalancerSettings: lb.PROTECTED,
    service.ServiceSettings: service.PROTECTED,
}
KEYS = [key for part in PARTS for key in part.__struct_fields__]
# The settings that mean something for a service that is not the lab's.
GENERAL_KEYS = ["preset", "replicas", "service_cores", "proxies", *lb.BalancerSettings.__struct_fields__]


@dataclass(frozen=True)
class Settings:
    named: dict[str, Any]
    stack: StackSettings
    balancer: lb.BalancerSettings
    service: service.ServiceSettings

    @property
    def protected(self) -> bool:
        return self.stack.preset == "protected"

    def named_in(self, part: type[msgspec.Struct]) -> dict[str, Any]:
        return _within(part, self.named)

    def changed(self, changes: Mapping[str, Any], where: str = "") -> "Settings":
        return resolve({**self.named, **changes}, where)


def _within(part: type[msgspec.Struct], values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key in part.__struct_fields__}


def resolve(written: Mapping[str, Any], where: str = "", known: Iterable[str] = KEYS) -> Settings:
    for key in written:
        check_name(key, list(known), "setting", where)
    protected = written.get("preset") == "protected"
    parts: list[Any] = [
        convert({**(preset if protected else {}), **_within(part, written)}, part, where)
        for part, preset in PARTS.items()
    ]
    typed = {key: value for part in parts for key, value in msgspec.structs.asdict(part).items()}
    settings = Settings({key: typed[key] for key in written}, *parts)
    if settings.stack.replicas * settings.stack.workers * settings.service.pool_size > MAX_DATABASE_CONNECTIONS:
        raise BadInput(f"{where or 'settings'}: replicas x workers x pool_size is over {MAX_DATABASE_CONNECTIONS}")
    return settings


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Read `KEY=VALUE` words, with values as TOML would give them."""
    changes: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise BadInput(f"`{assignment}` is not KEY=VALUE, as in cache=off")
        check_name(key, KEYS, "setting")
        default = next(getattr(part(), key) for part in PARTS if key in part.__struct_fields__)
        if isinstance(default, bool) and text in ("on", "off"):
            changes[key] = text == "on"
            continue
        try:
            changes[key] = msgspec.json.decode(text)
        except msgspec.DecodeError:
            changes[key] = text
    return changes
