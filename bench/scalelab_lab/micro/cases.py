"""The microbenchmarks, as a pyperf script. It imports only the service, so it can time any revision of that.

A case is named `ARM CASE`. `before` is the plain way to do the same job, where there is one.
"""

import asyncio
import os
import select
import sys
import time
import zlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from random import Random
from typing import Any

import msgspec
import pyperf
import uvloop
from redis.asyncio import Redis

from scalelab_service.app import create_app
from scalelab_service.patterns.adaptive_limit import AdaptiveLimit
from scalelab_service.patterns.backoff import Backoff
from scalelab_service.patterns.circuit_breaker import BreakerPolicy, CircuitBreaker
from scalelab_service.patterns.concurrency_limit import ConcurrencyLimit
from scalelab_service.patterns.fan_out import fan_out
from scalelab_service.patterns.fenced_cache import FencedCache
from scalelab_service.patterns.hash_ring import HashRing
from scalelab_service.patterns.hedging import Hedging
from scalelab_service.patterns.key_splitting import KeySplitting
from scalelab_service.patterns.lease import Lease
from scalelab_service.patterns.local_cache import LocalCache
from scalelab_service.patterns.rate_limit import LocalCounter, RateLimit
from scalelab_service.patterns.refresh_ahead import RefreshAhead
from scalelab_service.patterns.retry_budget import RetryBudget
from scalelab_service.patterns.shared_reads import SharedReads
from scalelab_service.patterns.single_flight import SingleFlight
from scalelab_service.patterns.ttl_jitter import jittered_ttl_s
from scalelab_service.settings import Deployment

# A few hundred nanoseconds shift by this much with a process's memory layout alone.
TOLERANCE = 0.25
VALUE_S, PARTNER_TIMEOUT_S = 0.005, 5
Call = Callable[[], Any]


async def answer(*_: object) -> int:
    return 1


async def answer_each(keys: Sequence[str]) -> list[int]:
    return [1] * len(keys)


async def no_answer() -> None:
    return None


class FreeLocks:
    async def acquire(self, name: str, ttl_s: float) -> bool:
        return True

    async def release(self, name: str) -> None:
        pass


def partner_barrier() -> Callable[[], None]:
    """In a gate two processes share a core. They begin each value together, so that both meet the same speed."""
    pipes = [os.open(path, os.O_RDWR) for path in os.environ.get("SCALELAB_BARRIER", "").split(":") if path]

    def wait() -> None:
        if pipes:
            own, partners = pipes
            os.write(partners, b".")
            if select.select([own], [], [], PARTNER_TIMEOUT_S)[0]:
                os.read(own, 1)
            else:
                pipes.clear()

    return wait


def within(block: Callable[[], Any]) -> None:
    with block():
        pass


def plain_cases() -> Iterator[tuple[str, Call]]:
    clock, random, nodes = time.monotonic, Random(1), {f"redis-{n}": n for n in range(4)}
    limit, adaptive, budget = ConcurrencyLimit(20), AdaptiveLimit(clock), RetryBudget(0.1)
    cache: LocalCache[int] = LocalCache(100, 3600, clock)
    cache.put("key", 1, clock())
    yield "after concurrency-limit", partial(within, lambda: limit)
    yield "after circuit-breaker", partial(within, CircuitBreaker(BreakerPolicy(slow_call_s=1), clock).call)
    yield "after adaptive-limit", lambda: adaptive.observe(clock(), 1)
    yield "before hash-ring", lambda: zlib.crc32(b"product:1") % len(nodes)
    yield "after hash-ring", partial(HashRing(nodes).node_for, "product:1")
    yield "after key-splitting", partial(KeySplitting({"hot"}, [1, 2, 3, 4], len, random).for_read, "hot")
    yield "after local-cache", partial(cache.get, "key")
    yield "after ttl-jitter", partial(jittered_ttl_s, 30, 0.1, random)
    yield "after refresh-ahead", partial(RefreshAhead(1, clock).is_due, 0)
    yield "after backoff", partial(Backoff(0.05, 2, random).delay_s, 3)
    yield "after retry-budget", budget.earn


def awaited_cases(deployment: Deployment) -> Iterator[tuple[str, Call]]:
    calls, redis = dict.fromkeys("abc", answer), Redis.from_url(deployment.redis_urls[0])
    yield "after single-flight", partial(SingleFlight[int]().run, "key", answer)
    yield "after shared-reads", partial(SharedReads(answer_each, time.monotonic).read, "key")
    yield "after lease", partial(Lease(1, time.monotonic, asyncio.sleep).run, FreeLocks(), "key", no_answer, answer)
    yield "after rate-limit", RateLimit(1e9, 10**9, LocalCounter().count, time.time).wait_s
    yield "after hedging", partial(Hedging(lambda: False, time.monotonic).read, answer)
    yield "before fan-out", partial(fan_out, calls, 1, OSError, parallel=False)
    yield "after fan-out", partial(fan_out, calls, 1, OSError, parallel=True)
    yield "before fenced-cache", partial(redis.get, "key")
    yield "after fenced-cache", partial(FencedCache(lambda: nullcontext(redis), time.time, Random(1)).look_up, ["key"])


async def request_case(deployment: Deployment, protected: bool) -> Callable[[], Awaitable[None]]:
    """GET /api/products through the whole app, against the real Postgres and Redis."""
    app = create_app(msgspec.structs.replace(deployment, protected=protected, named={"query_ms": 0, "pool_size": 1}))
    inbox: asyncio.Queue[dict[str, Any]] = asyncio.Queue()
    outbox: asyncio.Queue[dict[str, Any]] = asyncio.Queue()
    inbox.put_nowait({"type": "lifespan.startup"})
    asgi = {"version": "3.0", "spec_version": "2.0"}
    lifespan = asyncio.create_task(app({"type": "lifespan", "asgi": asgi}, inbox.get, outbox.put))
    await outbox.get()
    scope: dict[str, Any] = {
        "type": "http",
        "asgi": asgi,
        "http_version": "1.1",
        "method": "GET",
        "path": "/api/products",
    }
    scope |= {"query_string": b"", "headers": [(b"host", b"shop")]}

    async def receive() -> dict[str, Any]:
        return {"type": "http.request"}

    async def send(message: dict[str, Any]) -> None:
        if message.get("status", 200) != 200 or lifespan.done():
            raise RuntimeError(f"The request failed: {message}")

    return partial(app, scope, receive, send)


def main() -> None:
    runner, loop, deployment = pyperf.Runner(), uvloop.new_event_loop(), Deployment.from_environment()
    runner.argparser.add_argument("arms", nargs="+")
    arms, wait_for_partner = runner.parse_args().arms, partner_barrier()

    def time_plain(call: Call, times: int) -> float:
        began = time.process_time()
        for _ in range(times):
            call()
        return time.process_time() - began

    async def time_awaited(call: Call, times: int) -> float:
        began = time.process_time()
        for _ in range(times):
            await call()
        return time.process_time() - began

    def bench(name: str, spent_s: Callable[[int], float]) -> None:
        # One process runs every case, so each scales its own loop to about the same time.
        times = max(10, round(VALUE_S / min(spent_s(10) for _ in range(3)) * 10))
        metadata = {"tolerance": TOLERANCE, "timer": "process_time"}

        def value_s(loops: int) -> float:
            wait_for_partner()
            return spent_s(loops * times)

        runner.bench_time_func(name, value_s, inner_loops=times, metadata=metadata)

    def run_awaited(call: Call, times: int) -> float:
        return loop.run_until_complete(time_awaited(call, times))

    for name, call in plain_cases():
        if name.split()[0] in arms:
            bench(name, partial(time_plain, call))
    for name, call in awaited_cases(deployment):
        if name.split()[0] in arms:
            bench(name, partial(run_awaited, call))
    for arm in arms:
        bench(f"{arm} request", partial(run_awaited, loop.run_until_complete(request_case(deployment, arm == "after"))))
    sys.stdout.flush()
    # The apps are still open, and tearing them down would only print warnings.
    os._exit(0)


if __name__ == "__main__":
    main()
