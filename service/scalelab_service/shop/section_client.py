"""Reads from one catalog service, with the retries, deadlines and hedges that the settings turn on."""

import time

import msgspec

from scalelab_service.downstream import CallFailed, Downstream
from scalelab_service.metrics import Metrics
from scalelab_service.patterns.hedging import Hedging
from scalelab_service.patterns.retry_budget import RetryBudget
from scalelab_service.settings import ServiceSettings

# The p95 asks for 5%. The rest is for runs of slow calls.
HEDGE_BUDGET = 0.055


class SectionClient:
    def __init__(self, downstream: Downstream, settings: ServiceSettings, metrics: Metrics) -> None:
        self._downstream = downstream
        self._settings = settings
        self._metrics = metrics
        self._budgets = {"hedge": RetryBudget(HEDGE_BUDGET)}
        if settings.retry_budget != "off":
            self._budgets["retry"] = RetryBudget(settings.retry_budget)
        self._hedging = Hedging(lambda: self._may_send("hedge"), time.monotonic)
        for kind in ("retry", "hedge"):
            metrics.extra_calls.labels(downstream.name, kind, "sent")

    async def read(self, deadline_at: float) -> msgspec.Raw:
        """`deadline_at` is on the wall clock, since another process may have to read it."""
        for budget in self._budgets.values():
            budget.earn()
        retries = self._settings.section_retries
        while True:
            try:
                if self._settings.hedging:
                    return await self._hedging.read(lambda: self._attempt(deadline_at))
                return await self._attempt(deadline_at)
            except CallFailed as failure:
                if failure.refused or failure.retry_after_s or not retries or not self._may_send("retry"):
                    raise
                retries -= 1

    async def _attempt(self, deadline_at: float) -> msgspec.Raw:
        headers = {}
        if self._settings.pass_deadlines:
            headers["X-Deadline"] = f"{min(deadline_at, time.time() + self._downstream.timeout_s):.3f}"
        reply = await self._downstream.call("GET", "/items", headers)
        if reply.status != 200:
            raise CallFailed(sent=True, status=reply.status)
        return msgspec.Raw(reply.body)

    def _may_send(self, kind: str) -> bool:
        allowed = kind not in self._budgets or self._budgets[kind].spend()
        self._metrics.extra_calls.labels(self._downstream.name, kind, "sent" if allowed else "denied").inc()
        return allowed
