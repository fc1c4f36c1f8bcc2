"""A dependency's fault switches."""

import msgspec


class Switches(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    delay_ms: float = 0
    jitter_ms: float = 0
    delay_share: float = 1
    fail_share: float = 0
    hang: bool = False
    capacity: int | None = None
    flaky_share: float = 0
    kinds: tuple[str, ...] = ()
