"""An ASGI wrapper that times each request. Falcon's middleware would miss cancelled ones."""

from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import Any

from scalelab_service.metrics import Metrics

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Asgi = Callable[[Message, Receive, Send], Awaitable[None]]

ROUTES = frozenset(("products", "sessions", "cart", "storefront", "fulfillments"))
DEGRADED = (b"x-degraded", b"true")
CANCELLED = 499
NO_BODY = {"type": "http.request"}


def outcome_of(status: int, degraded: bool) -> str:
    if status < 300:
        return "degraded" if degraded else "ok"
    return "rejected" if status in (429, 503) else "failed"


async def no_body() -> Message:
    """Falcon waits for a first event even when no body is read, and Granian's has to cross from another thread."""
    return NO_BODY


class Observed:
    def __init__(self, app: Asgi, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics
        self._observers: dict[tuple[str, int, bool], Callable[[float], None]] = {}
        self._in_flight = 0
        metrics.watch(metrics.requests_in_flight, lambda: self._in_flight)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        if scope["http_version"] == "1":
            # Granian's name for HTTP/1.0, which Falcon would refuse.
            scope["http_version"] = "1.0"
        status, degraded, started_at = CANCELLED, False, perf_counter()

        def send_noted(message: Message) -> Awaitable[None]:
            nonlocal status, degraded
            if "status" in message:
                status, degraded = message["status"], DEGRADED in message["headers"]
            return send(message)

        if scope["method"] == "GET":
            receive = no_body
        self._in_flight += 1
        try:
            await self._app(scope, receive, send_noted)
        finally:
            self._in_flight -= 1
            path = scope["path"]
            if path.startswith("/api/"):
                # A label must not take its value from the client.
                route = path[5:].partition("/")[0]
                key = (route if route in ROUTES else "other", status, degraded)
                if key not in self._observers:
                    labels = (key[0], status, outcome_of(status, degraded))
                    self._observers[key] = self._metrics.requests.labels(*labels).observe
                self._observers[key](perf_counter() - started_at)
