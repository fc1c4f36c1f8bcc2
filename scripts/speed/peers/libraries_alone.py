"""The least that a shop on these libraries can do: their calls, with no metrics, protections, checks or logs.

It stands in for `scalelab_service.serve`, on the same server and stores.
"""

import asyncio
import sys
from collections.abc import Mapping
from typing import Any

import aiohttp
import asyncpg
import falcon.asgi
import msgspec
from falcon.asgi import Request, Response
from redis.asyncio import Redis

from scalelab_lab.shop import CATALOG
from scalelab_service import app, serve
from scalelab_service.database import wait_until_prepared
from scalelab_service.fulfillment.records import OPEN, RECORD
from scalelab_service.observed import Asgi, no_body
from scalelab_service.settings import SECTIONS, Deployment


class Shop:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._urls = deployment, deployment.dependency_urls

    async def process_startup(self, scope: Mapping[str, Any], event: Mapping[str, Any]) -> None:
        url, size = self._deployment.database_url, self._deployment.settings.pool_size
        await wait_until_prepared(url)
        self._pool = await asyncpg.create_pool(url, min_size=size, max_size=size, reset=lambda _: asyncio.sleep(0))
        self._redis = Redis.from_url(self._deployment.redis_urls[0], socket_timeout=None, protocol=2)
        self._http = aiohttp.ClientSession(
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent"),
        )

    async def _call(self, method: str, url: str, body: bytes | None = None) -> bytes:
        async with self._http.request(method, url, data=body, raise_for_status=True) as response:
            return await response.read()

    async def on_get(self, req: Request, resp: Response) -> None:
        sections = await asyncio.gather(*(self._call("GET", f"{self._urls[name]}/items") for name in SECTIONS))
        resp.data = b"[%b]" % b",".join(sections)

    async def on_post(self, req: Request, resp: Response) -> None:
        order = await req.stream.read()
        [row] = await self._pool.fetch(OPEN, req.get_header("Idempotency-Key"), order.decode(), "", 3)
        await self._redis.incr("quota")
        resp.data = await self._call("POST", f"{self._urls['partner']}/shipments", order)
        await self._pool.fetch(RECORD, "COMPLETED", True, 0, row[0])


def create_app(deployment: Deployment) -> Asgi:
    shop = Shop(deployment)
    bare = falcon.asgi.App(middleware=[shop])
    bare.add_route("/api/products", app.Constant(msgspec.json.encode(CATALOG)))
    for path in ("/api/storefront", "/api/fulfillments"):
        bare.add_route(path, shop)
    for path in ("/health", "/metrics"):
        bare.add_route(path, app.Constant(b"scalelab_workers 1\n"))
    return lambda scope, receive, send: bare(scope, no_body if scope.get("method") == "GET" else receive, send)


if __name__ == "__main__":
    app.create_app = create_app  # type: ignore[assignment]
    serve.serve(*map(int, sys.argv[1:]))
