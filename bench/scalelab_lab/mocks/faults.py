"""The ways in which the partner can be told to misbehave."""

from typing import Literal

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
