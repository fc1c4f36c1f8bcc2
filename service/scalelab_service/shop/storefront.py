"""`/api/storefront`: one page from three catalog services."""

import asyncio
import time
from collections.abc import Mapping
from functools import partial

import falcon
import msgspec
from falcon.asgi import Request, Response

from scalelab_service.downstream import CallFailed
from scalelab_service.patterns.fan_out import fan_out
from scalelab_service.problems import Unavailable
from scalelab_service.settings import ServiceSettings
from scalelab_service.shop.section_client import SectionClient


class Storefront:
    def __init__(self, sections: Mapping[str, SectionClient], settings: ServiceSettings) -> None:
        self._sections = sections
        self._settings = settings
        self._deadline_s = settings.storefront_deadline_ms / 1000

    async def on_get(self, req: Request, resp: Response) -> None:
        deadline_at = time.time() + self._deadline_s
        calls = {name: partial(client.read, deadline_at) for name, client in self._sections.items()}
        found = await fan_out(calls, self._deadline_s, CallFailed, parallel=self._settings.fan_out == "parallel")
        missing = [name for name in calls if name not in found]
        if missing:
            if not (self._settings.fallback and found):
                raise falcon.HTTPBadGateway(description=f"No answer from: {', '.join(missing)}.")
            resp.set_header("X-Degraded", "true")
        resp.data = msgspec.json.encode({name: found[name] for name in calls if name in found} | {"missing": missing})

    async def on_get_section(self, req: Request, resp: Response, name: str) -> None:
        if name not in self._sections:
            raise falcon.HTTPNotFound(description=f"The sections are {', '.join(self._sections)}.")
        try:
            async with asyncio.timeout(self._deadline_s):
                resp.data = bytes(await self._sections[name].read(time.time() + self._deadline_s))
        except (CallFailed, TimeoutError) as failure:
            if isinstance(failure, CallFailed) and failure.refused:
                raise Unavailable(f"{name} is overloaded or failing.") from None
            raise falcon.HTTPBadGateway(description=f"No answer from: {name}.") from None
