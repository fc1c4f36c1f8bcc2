"""Calls to the partner, and what each kind of answer proves."""

from typing import NamedTuple

import msgspec

from scalelab_service.downstream import CallFailed, Downstream, Reply
from scalelab_service.fulfillment.records import Fulfillment, Status
from scalelab_service.patterns.rate_limit import RateLimit
from scalelab_service.redis_link import RedisDown

TIMEOUT_S = 0.5
# The partner promises that it did nothing when it answers with one of these.
DECLINED = (429, 503)
DECISIONS = {"shipped": Status.COMPLETED, "refused": Status.FAILED}


class Answer(NamedTuple):
    """PROCESSING means that this call certainly did nothing, and UNKNOWN that it may have shipped."""

    status: Status
    retry_after_s: float = 0


class Decision(msgspec.Struct):
    decision: str


def _decision_in(reply: Reply) -> Status:
    try:
        return DECISIONS.get(msgspec.json.decode(reply.body, type=Decision).decision, Status.UNKNOWN)
    except msgspec.DecodeError:
        return Status.UNKNOWN


class PartnerClient:
    def __init__(self, downstream: Downstream, rate_limit: RateLimit | None) -> None:
        self._downstream = downstream
        self._rate_limit = rate_limit

    async def ship(self, fulfillment: Fulfillment, *, keyed: bool) -> Answer:
        headers = {"Content-Type": "application/json", "X-Correlation-ID": fulfillment.correlation_id}
        if keyed:
            headers["Idempotency-Key"] = fulfillment.id
        try:
            if self._rate_limit and (wait_s := await self._rate_limit.wait_s()):
                return Answer(Status.PROCESSING, wait_s)
            reply = await self._downstream.call("POST", "/shipments", headers, fulfillment.payload.encode())
        except RedisDown:
            # The quota is a promise to the partner, so with no count there is no call.
            return Answer(Status.PROCESSING)
        except CallFailed as failure:
            ambiguous = failure.sent and failure.status not in DECLINED
            return Answer(Status.UNKNOWN if ambiguous else Status.PROCESSING, failure.retry_after_s)
        return Answer(_decision_in(reply))

    async def ask(self, fulfillment: Fulfillment) -> Answer:
        """The partner's decision, or UNKNOWN. Not found proves nothing, since an earlier call may still land."""
        headers = {"X-Correlation-ID": fulfillment.correlation_id}
        try:
            return Answer(_decision_in(await self._downstream.call("GET", f"/shipments/{fulfillment.id}", headers)))
        except CallFailed as failure:
            return Answer(Status.UNKNOWN, failure.retry_after_s)
