"""Background work: take another turn at each fulfillment that is due, and report the backlog."""

import asyncio
from contextlib import suppress

from scalelab_service.fulfillment.gateway import OWN_S, Gateway
from scalelab_service.problems import Unavailable

CLAIM_EVERY_S = 0.25
TURNS_AT_ONCE = 50
REPORT_EVERY_S = 2


async def reconcile(gateway: Gateway) -> None:
    """Safe on every replica at once: a claim skips the rows that another is claiming, and then owns them."""
    turns: set[asyncio.Task[object]] = set()
    async with asyncio.TaskGroup() as group:
        while True:
            await asyncio.sleep(CLAIM_EVERY_S)
            with suppress(Unavailable):
                for fulfillment in await gateway.records.claim_due(TURNS_AT_ONCE - len(turns), OWN_S):
                    turn = group.create_task(gateway.take_turn(fulfillment, by="reconciler"))
                    turns.add(turn)
                    turn.add_done_callback(turns.discard)


async def report_backlog(gateway: Gateway) -> None:
    while True:
        with suppress(Unavailable):
            count, age_s = await gateway.records.backlog()
            gateway.metrics.unsettled.set(count)
            gateway.metrics.unsettled_age.set(age_s)
        await asyncio.sleep(REPORT_EVERY_S)
