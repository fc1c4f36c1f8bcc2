"""One flat set of settings, split among the stack, the balancer and the lab's system."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from scalelab.definition.conversion import Record, check_name, convert
from scalelab.errors import BadInput
from scalelab.plugin import lab
from scalelab_lb import settings as lb

MAX_REPLICAS = 32


class StackSettings(Record, frozen=True, kw_only=True):
    preset: Annotated[Literal["bare", "protected"], Meta(description="Where the other settings start from")] = "bare"
    replicas: Annotated[int, Meta(ge=1, le=MAX_REPLICAS, description="Replicas behind HAProxy")] = 1
    service_cores: Annotated[int, Meta(ge=1, le=1024, description="Cores for the replicas in a pinned trial")] = 1
    proxies: Annotated[
        bool, Meta(description="Put a proxy before Postgres and Redis, so that they can be slow, fail or hang")
    ] = False


Parts = Mapping[type[msgspec.Struct], Mapping[str, object]]
# Those that mean something for any service, each with the values of the `protected` preset.
GENERAL: Parts = {StackSettings: {"replicas": 3}, lb.BalancerSettings: lb.PROTECTED}


def every_part() -> Parts:
    return {**GENERAL, **lab().settings}


def keys_of(parts: Iterable[type[msgspec.Struct]]) -> list[str]:
    return [key for part in parts for key in part.__struct_fields__]


@dataclass(frozen=True)
class Settings:
    named: dict[str, Any]
    parts: Mapping[type[msgspec.Struct], msgspec.Struct]

    def part[P: msgspec.Struct](self, shape: type[P]) -> P:
        found = self.parts[shape]
        assert isinstance(found, shape)
        return found

    @property
    def stack(self) -> StackSettings:
        return self.part(StackSettings)

    @property
    def values(self) -> dict[str, Any]:
        return {key: value for part in self.parts.values() for key, value in msgspec.structs.asdict(part).items()}

    @property
    def protected(self) -> bool:
        return self.stack.preset == "protected"

    def named_in(self, part: type[msgspec.Struct]) -> dict[str, Any]:
        return _within(part, self.named)


def _within(part: type[msgspec.Struct], values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key in part.__struct_fields__}


def resolve(written: Mapping[str, Any], where: str = "", *, own: bool = False) -> Settings:
    """A user's `own` service has only the general settings."""
    parts = GENERAL if own else every_part()
    for key in written:
        check_name(key, keys_of(parts), "setting", where)
    protected = written.get("preset") == "protected"
    typed = {
        part: convert(lb.with_preset(preset, protected, _within(part, written)), part, where)
        for part, preset in parts.items()
    }
    values = Settings({}, typed).values
    settings = Settings({key: values[key] for key in written}, typed)
    try:
        if not own:
            lab().check(settings)
    except BadInput as error:
        raise BadInput(f"{where or 'settings'}: {error}") from None
    return settings


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Read `KEY=VALUE` words, with values as TOML would give them."""
    changes: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise BadInput(f"`{assignment}` is not KEY=VALUE, as in cache=off")
        check_name(key, keys_of(every_part()), "setting")
        default = next(getattr(part(), key) for part in every_part() if key in part.__struct_fields__)
        if isinstance(default, bool) and text in ("on", "off"):
            changes[key] = text == "on"
            continue
        try:
            changes[key] = msgspec.json.decode(text)
        except msgspec.DecodeError:
            changes[key] = text
    return changes
