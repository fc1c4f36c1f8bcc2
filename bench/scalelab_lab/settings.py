"""The settings of the shop's stack. Those of the shop's own code are in `scalelab_service.settings`."""

from typing import Annotated

from msgspec import Meta

from scalelab.definition.conversion import Record

MAX_DATABASE_CONNECTIONS = 1000


class ShopSettings(Record, frozen=True, kw_only=True):
    workers: Annotated[int, Meta(ge=1, le=32, description="Granian workers per replica")] = 1
    redis_shards: Annotated[int, Meta(ge=1, le=16, description="Redis processes, on a hash ring")] = 1
    section_ms: Annotated[float, Meta(ge=0, le=60_000, description="Time that a catalog service needs per call")] = 0
