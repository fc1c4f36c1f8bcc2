"""Errors as `application/problem+json`."""

from http import HTTPStatus
from typing import Any

import falcon
import msgspec
from falcon.asgi import Request, Response

PROBLEM_JSON = "application/problem+json"


class Unavailable(Exception):
    """Work that the service declines for now. The message says why."""


def no_product(product_id: object) -> falcon.HTTPNotFound:
    return falcon.HTTPNotFound(description=f"There is no product {product_id}.")


def write_problem(resp: Response, code: int, detail: str, **members: object) -> None:
    resp.status = code
    resp.content_type = PROBLEM_JSON
    resp.data = msgspec.json.encode({"title": HTTPStatus(code).phrase, "status": code, "detail": detail} | members)


def serialize_error(req: falcon.Request, resp: Any, error: falcon.HTTPError) -> None:
    write_problem(resp, error.status_code, error.description or HTTPStatus(error.status_code).description)


async def handle_unavailable(req: Request, resp: Response | None, error: Unavailable, params: dict[str, Any]) -> None:
    assert resp is not None
    resp.retry_after = "1"
    write_problem(resp, 503, str(error))
