"""One turn at a fulfillment: try the partner for a bounded time, and record what is known afterwards.

Every call carries the same key, and the partner decides a key once. So two turns at the same time, or a turn whose
owner died, can waste a call but cannot ship twice. Owning a record only keeps that waste rare.
"""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from scalelab_service.fulfillment.partner_client import TIMEOUT_S, Answer, PartnerClient
from scalelab_service.fulfillment.records import Fulfillment, Records, Status
from scalelab_service.metrics import Metrics
from scalelab_service.patterns.backoff import Backoff
from scalelab_service.problems import Unavailable

ATTEMPTS = 3
# No attempt starts later than this into a turn. An attempt is one call, and at most one question about it.
LAST_ATTEMPT_S = 1.2
OWN_S = LAST_ATTEMPT_S + 2 * TIMEOUT_S + 0.8

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Gateway:
    records: Records
    partner: PartnerClient
    backoff: Backoff
    metrics: Metrics
    clock: Callable[[], float]
    sleep: Callable[[float], Awaitable[None]]
    keyed: bool

    async def take_turn(self, fulfillment: Fulfillment, by: str) -> Status:
        answer = await self._pursue(fulfillment)
        if not self.keyed and not answer.status.final:
            # The mistake that the `idempotency` experiment measures: giving up is reported as failure.
            answer = Answer(Status.FAILED)
        retry_in_s = self.backoff.delay_s(ATTEMPTS + fulfillment.turns, answer.retry_after_s)
        try:
            status = await self.records.record(fulfillment.id, answer.status, retry_in_s)
        except Unavailable:
            # Only what is stored is promised. The record is still open, so a reconciler will find it.
            status = fulfillment.status
        self.metrics.fulfillments.labels(by, status).inc()
        log.info("fulfillment=%s correlation_id=%s by=%s %s", fulfillment.id, fulfillment.correlation_id, by, status)
        return status

    async def _pursue(self, fulfillment: Fulfillment) -> Answer:
        give_up_at = self.clock() + LAST_ATTEMPT_S
        known = Answer(fulfillment.status)
        if known.status is Status.UNKNOWN:
            known = await self.partner.ask(fulfillment)
        for failures in range(ATTEMPTS):
            wait_s = self.backoff.delay_s(failures, known.retry_after_s) if failures else known.retry_after_s
            if known.status.final or self.clock() + wait_s > give_up_at:
                break
            if wait_s:
                await self.sleep(wait_s)
            answer = await self.partner.ship(fulfillment, keyed=self.keyed)
            if self.keyed and answer.status is Status.UNKNOWN:
                asked = await self.partner.ask(fulfillment)
                answer = Answer(asked.status, max(answer.retry_after_s, asked.retry_after_s))
            # A call that did nothing does not undo the doubt about an earlier one.
            known = Answer(known.status, answer.retry_after_s) if answer.status is Status.PROCESSING else answer
        return known
