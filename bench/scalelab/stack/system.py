"""What a stack needs to know of the system under test: the lab's, or a user's own."""

from collections.abc import Collection, Mapping
from typing import Any, Protocol

from scalelab.collectors.collector import Collector
from scalelab.definition.calls import Call
from scalelab.hosts.process import Launch
from scalelab.stack.graph import Step


class System(Protocol):
    """The stack itself starts Postgres, Redis and their proxies. The step `stores` stands for them all."""

    # Postgres waits for the disk, and Redis drops no key.
    durable: bool

    @property
    def database_connections(self) -> int: ...

    @property
    def balancer_options(self) -> Mapping[str, Any]: ...

    def steps(self) -> list[Step]:
        """All but the replicas. They wait for the step `before-service`, and `service` for them and HAProxy."""

    def serve(self, number: int, port: int) -> Launch: ...

    def check_reply(self, request: Call, body: bytes) -> None:
        """Before the load. Raise WrongReply if it is not what the system should answer."""

    def drain(self) -> None:
        """After the load, wait for the work that it has queued."""

    def collectors(self, metrics: Collection[str]) -> list[Collector]:
        """For those of these metrics that only this system can count."""
