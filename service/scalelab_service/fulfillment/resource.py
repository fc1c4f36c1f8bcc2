"""`/api/fulfillments`."""

import re
import secrets
from collections.abc import Awaitable, Callable
from typing import Annotated

import falcon
import msgspec
from falcon.asgi import Request, Response

from scalelab_service.bodies import read_body
from scalelab_service.fulfillment.gateway import OWN_S, Gateway
from scalelab_service.fulfillment.records import KeyReused, Status
from scalelab_service.items import Item
from scalelab_service.problems import no_product, write_problem

TOKEN = re.compile(r"[!-~]{1,255}")
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


class Command(msgspec.Struct, forbid_unknown_fields=True):
    order_id: Annotated[str, msgspec.Meta(min_length=1, max_length=255, pattern=r"\A[^\x00-\x1f]*\Z")]
    items: Annotated[list[Item], msgspec.Meta(min_length=1, max_length=1000)]


def _token(req: Request, header: str) -> str | None:
    value = req.get_header(header)
    if value is not None and not TOKEN.fullmatch(value):
        raise falcon.HTTPBadRequest(description=f"{header} must be 1 to 255 visible ASCII characters, with no spaces.")
    return value


class Fulfillments:
    def __init__(self, gateway: Gateway, product_may_exist: Callable[[int], Awaitable[bool]]) -> None:
        self._product_may_exist = product_may_exist
        self._gateway = gateway

    async def on_post_list(self, req: Request, resp: Response) -> None:
        correlation_id = _token(req, "X-Correlation-ID") or secrets.token_hex(8)
        resp.set_header("X-Correlation-ID", correlation_id)
        key = _token(req, "Idempotency-Key") if self._gateway.keyed else None
        if self._gateway.keyed and key is None:
            raise falcon.HTTPBadRequest(description="The Idempotency-Key header is missing.")
        order = await read_body(req, Command)
        if not await self._product_may_exist(highest_id := max(item.product_id for item in order.items)):
            raise no_product(highest_id)
        payload = msgspec.json.encode(order).decode()
        try:
            fulfillment, owned = await self._gateway.records.open(key, payload, correlation_id, OWN_S)
        except KeyReused:
            raise falcon.HTTPUnprocessableEntity(
                description="This Idempotency-Key was already used with another payload."
            ) from None
        if owned:
            status = await self._gateway.take_turn(fulfillment, by="request")
        else:
            status = fulfillment.status
            resp.set_header("Idempotent-Replayed", "true")
        resp.location = f"/api/fulfillments/{fulfillment.id}"
        if status is Status.FAILED:
            write_problem(resp, 424, "The order was not shipped, and will not be.", id=fulfillment.id, status=status)
        else:
            resp.status = 201 if status is Status.COMPLETED else 202
            resp.data = msgspec.json.encode({"id": fulfillment.id, "status": status})

    async def on_get(self, req: Request, resp: Response, id: str) -> None:
        if not UUID.fullmatch(id):
            raise falcon.HTTPBadRequest(description="A fulfillment id is a UUID.")
        fulfillment = await self._gateway.records.find(id)
        if fulfillment is None:
            raise falcon.HTTPNotFound(description=f"There is no fulfillment {id}.")
        resp.data = msgspec.json.encode({"id": fulfillment.id, "status": fulfillment.status})
