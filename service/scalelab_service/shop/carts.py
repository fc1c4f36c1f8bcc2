"""`/api/sessions` and `/api/cart`."""

import re
import secrets

import falcon
import msgspec
from falcon.asgi import Request, Response

from scalelab_service.bodies import read_body
from scalelab_service.items import Item
from scalelab_service.problems import no_product
from scalelab_service.shop.cart_stores import Cart, MemoryCarts, RedisCarts
from scalelab_service.shop.product_store import ProductStore

COOKIE = "session"
SESSION = re.compile(r"[0-9a-f]{32}")


class Carts:
    def __init__(self, store: MemoryCarts | RedisCarts, products: ProductStore) -> None:
        self._store = store
        self._products = products

    async def on_post_session(self, req: Request, resp: Response) -> None:
        session = secrets.token_hex(16)
        await self._store.open(session)
        # The lab speaks plain HTTP, where a client would never send a Secure cookie back.
        resp.set_cookie(COOKIE, session, path="/", secure=False, same_site="Lax")
        resp.status = 201
        resp.data = msgspec.json.encode({"session": session})

    async def on_get(self, req: Request, resp: Response) -> None:
        resp.data = await self._add(_session_of(req), {})

    async def on_post(self, req: Request, resp: Response) -> None:
        session = _session_of(req)
        item = await read_body(req, Item)
        if not await self._products.may_exist(item.product_id):
            raise no_product(item.product_id)
        resp.data = await self._add(session, {item.product_id: item.quantity})

    async def _add(self, session: str, items: Cart) -> bytes:
        cart = await self._store.add(session, items)
        if cart is None:
            raise falcon.HTTPNotFound(description="This session is unknown here: it expired, or was lost.")
        return msgspec.json.encode({"items": [Item(*line) for line in sorted(cart.items())]})


def _session_of(req: Request) -> str:
    session = req.cookies.get(COOKIE, "")
    if not SESSION.fullmatch(session):
        cause = "malformed" if session else "missing"
        raise falcon.HTTPBadRequest(description=f"The session cookie is {cause}. POST /api/sessions gives one.")
    return session
