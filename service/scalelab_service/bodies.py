"""Request bodies: bounded in size, and checked against a type."""

import falcon
import msgspec
from falcon.asgi import Request

MAX_BODY_BYTES = 1_000_000


async def read_body[T](req: Request, shape: type[T]) -> T:
    # Not stream.read(n): a chunked body has no length to go by.
    body = bytearray()
    async for chunk in req.stream:
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise falcon.HTTPContentTooLarge(description="The body is larger than 1 MB.")
    try:
        return msgspec.json.decode(body, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise falcon.HTTPBadRequest(description=f"Bad body: {error}") from None
