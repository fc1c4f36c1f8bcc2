"""The lab as the harness sees it. Each part that is slow to import is imported when it is asked for."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import msgspec

from scalelab.definition.faults import POSTGRES, SWITCHES, Target, redis_shard
from scalelab.errors import BadInput
from scalelab_lab.metrics import METRICS
from scalelab_lab.mocks.faults import PartnerFault
from scalelab_lab.settings import MAX_DATABASE_CONNECTIONS, ShopSettings
from scalelab_service.settings import PROTECTED, SECTIONS, ServiceSettings

if TYPE_CHECKING:
    from scalelab.definition.experiment import Arm
    from scalelab.definition.metrics import Metric
    from scalelab.definition.settings import Settings
    from scalelab.plugin import Checkers, Lab, Microbenchmarks, Monitoring, Repository
    from scalelab.stack.stack import Stack
    from scalelab.stack.system import System

PARTNER = Target("partner", "external", "partner", (*SWITCHES, "flaky"), get_args(PartnerFault))


class ShopLab:
    experiments = Path(__file__).with_name("experiments")
    default_experiment, default_path = "baseline", "/api/products"
    packages: Sequence[str] = ("scalelab_lab", "scalelab_service")
    libraries: Sequence[str] = ("falcon", "granian")
    metrics: Mapping[str, Metric] = METRICS
    settings: Mapping[type[msgspec.Struct], Mapping[str, object]] = {ShopSettings: {}, ServiceSettings: PROTECTED}
    replica_settings: type[msgspec.Struct] = ServiceSettings
    fixed_settings: Sequence[str] = ("products", "redis_shards", "section_ms")

    def check(self, settings: Settings) -> None:
        pools = settings.stack.replicas * settings.part(ShopSettings).workers
        if pools * settings.part(ServiceSettings).pool_size > MAX_DATABASE_CONNECTIONS:
            raise BadInput(f"replicas x workers x pool_size is over {MAX_DATABASE_CONNECTIONS}")

    def targets(self, arm: Arm, *, everything: bool = False) -> list[Target]:
        paths = {request.path.partition("?")[0] for request in arm.load.mix}
        sections = [name for name in SECTIONS if everything or paths & {"/api/storefront", f"/api/storefront/{name}"}]
        return [
            POSTGRES,
            *map(redis_shard, range(1, arm.settings.part(ShopSettings).redis_shards + 1)),
            *(Target(name, "external", "catalog", (*SWITCHES, "capacity")) for name in sections),
            *([PARTNER] if everything or "/api/fulfillments" in paths else []),
        ]

    def theory_rps(self, arm: Arm) -> float | None:
        """Where every request holds a connection for the query's time."""
        service, workers = arm.settings.part(ServiceSettings), arm.settings.part(ShopSettings).workers
        reads = all(request.line.startswith("GET /api/products") for request in arm.load.mix)
        if arm.by_replica or not reads or service.cache != "off" or not service.query_ms:
            return None
        limit = service.max_in_flight if isinstance(service.max_in_flight, int) else service.pool_size
        return arm.settings.stack.replicas * workers * min(service.pool_size, limit) * 1000 / service.query_ms

    def system(self, stack: Stack) -> System:
        from scalelab_lab.shop import Shop

        return Shop(stack)

    def checkers(self) -> Checkers:
        from scalelab_lab.checkers import measures

        return measures

    def repository(self) -> Repository:
        from scalelab_lab.gate import repository

        return repository

    def microbenchmarks(self) -> Microbenchmarks:
        from scalelab_lab.micro import session

        return session

    def monitoring(self) -> Monitoring:
        from scalelab_lab.monitoring import view

        return view


LAB: Lab = ShopLab()
