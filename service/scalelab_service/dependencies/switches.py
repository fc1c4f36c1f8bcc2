"""A dependency's fault switches."""

from typing import Literal

import msgspec

PartnerFault = Literal[
    "slow",
    "error",
    "error_after_commit",
    "throttle",
    "unavailable",
    "refuse",
    "timeout_before_commit",
    "timeout_after_commit",
]


class Switches(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    delay_ms: float = 0
    jitter_ms: float = 0
    delay_share: float = 1
    fail_share: float = 0
    hang: bool = False
    capacity: int | None = None
    flaky_share: float = 0
    kinds: tuple[PartnerFault, ...] = ()
