"""`/api/products`: the slow read that the lab is built around, and the write that keeps its cache honest."""

import re
from collections.abc import Awaitable, Callable, Sequence
from decimal import Decimal
from functools import partial
from typing import Annotated

import falcon
import msgspec
from falcon.asgi import Request, Response

from scalelab_service.bodies import read_body
from scalelab_service.metrics import Metrics
from scalelab_service.problems import no_product
from scalelab_service.redis_link import RedisLink
from scalelab_service.settings import ServiceSettings
from scalelab_service.shop.local_tier import LocalTier
from scalelab_service.shop.product_store import LISTED, NO_PRODUCT, ProductStore
from scalelab_service.shop.redis_tier import Load, RedisTier

LIST_KEY = "products"
PRODUCT_ID = re.compile(r"[1-9][0-9]{0,8}")


class PriceChange(msgspec.Struct, forbid_unknown_fields=True):
    price: Annotated[float, msgspec.Meta(ge=0, le=1e9)]


def key_of(product_id: int) -> str:
    return f"product:{product_id}"


class Products:
    def __init__(
        self, store: ProductStore, shards: Sequence[RedisLink], settings: ServiceSettings, metrics: Metrics, live: bool
    ) -> None:
        self._store = store
        redis = RedisTier(shards, set(map(key_of, settings.split_products)), settings, metrics)
        tiers: dict[str, Callable[[str, Load], Awaitable[bytes]]] = {
            "off": lambda key, load: load(),
            "local": LocalTier(redis, settings.near_ttl_s, metrics).read,
        }
        self._read = tiers.get(settings.cache, redis.read)
        self._fence: Callable[[Sequence[str]], Awaitable[None]] | None = None
        if settings.cache == "off":
            self._fence = redis.fence_for_others if live else None
        elif settings.invalidation:
            self._fence = partial(redis.fence, everywhere=live)
        self._cache_control = f"max-age={settings.near_ttl_s}" if settings.cache == "edge" else None

    async def on_get_list(self, req: Request, resp: Response) -> None:
        resp.data = await self._read(LIST_KEY, self._store.read_list)
        if self._cache_control:
            resp.set_header("Cache-Control", self._cache_control)

    async def on_get(self, req: Request, resp: Response, id: str) -> None:
        product_id = await self._known(id)
        resp.data = await self._read(key_of(product_id), partial(self._store.read_one, product_id))
        if resp.data == NO_PRODUCT:
            raise no_product(id)
        if self._cache_control:
            resp.set_header("Cache-Control", self._cache_control)

    async def on_patch(self, req: Request, resp: Response, id: str) -> None:
        product_id = await self._known(id)
        price = Decimal(str((await read_body(req, PriceChange)).price))
        if price != round(price, 2):
            raise falcon.HTTPBadRequest(description=f"Bad body: the price {price} has more than two decimals.")
        keys = [key_of(product_id), LIST_KEY] if product_id <= LISTED else [key_of(product_id)]
        resp.data = await self._store.change_price(product_id, price, self._fence and partial(self._fence, keys))
        if resp.data == NO_PRODUCT:
            raise no_product(id)

    async def _known(self, text: str) -> int:
        if not PRODUCT_ID.fullmatch(text):
            raise falcon.HTTPBadRequest(description="A product id is a whole number from 1 to 999999999.")
        if not await self._store.may_exist(int(text)):
            raise no_product(text)
        return int(text)
