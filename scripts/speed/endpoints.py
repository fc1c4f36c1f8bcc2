"""Each endpoint's cost per request, on a small input and on one ten times as large."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from scripts.speed.table import Table
from scripts.speed.turns import Entrant, entrant, lab, medians

from scalelab.definition.experiment import Arm
from scalelab.definition.workload import Keys, Load, Sessions
from scalelab.hosts.workspace import Workspace

ORDER = '{"order_id": "A-{n}", "items": [{"product_id": 1, "quantity": 2}]}'
STORED_ID = "00000000-0000-4000-8000-000000000001"
STORE = """
    INSERT INTO fulfillments (id, idempotency_key, payload, correlation_id, status, due_at, settled_at)
    SELECT CASE n WHEN 1 THEN %s::uuid ELSE gen_random_uuid() END, md5(n::text), '{}', '', 'COMPLETED', now(), now()
    FROM generate_series(1, %s) AS n
"""
# No sleep in the query and no quota, so that the service's own work is what is timed.
SETTINGS = {"query_ms": 0, "cache_ttl_s": 600, "partner_quota_rps": 100_000, "partner_burst": 10_000}


def arm_of(what: str, size: int, request: dict[str, Any]) -> Arm:
    load: dict[str, Any] = {"users": 8, "duration_s": 1, "warmup_s": 0.2, **request}
    settings: dict[str, Any] = {}
    if what == "connections":
        load["users"] = size
    elif what == "keys":
        load["keys"], settings["products"] = Keys(count=size), size
    elif what == "sessions":
        load["sessions"] = Sessions(count=size, method="POST", path="/api/sessions")
    elif what == "replicas":
        settings["replicas"] = size
    return lab(Load(**load), **SETTINGS, **settings)


def fill_cache(one: Entrant, size: int) -> None:
    sweep = msgspec.structs.replace(
        one.stack.arm.load, users=8, keys=Keys(count=size, distribution="sweep"), duration_s=3
    )
    while sweep.method == "GET" and one.turn(sweep, "db_queries_per_request")["db_queries_per_request"]:
        pass


def fill_table(one: Entrant, size: int) -> None:
    assert one.stack.postgres
    with one.stack.postgres.connect() as connection:
        connection.execute(STORE, [STORED_ID, size])
        connection.execute("VACUUM ANALYZE")
        connection.execute("CHECKPOINT")


FILLS: dict[str, Callable[[Entrant, int], None]] = {"keys": fill_cache, "stored fulfillments": fill_table}
CASES: list[tuple[dict[str, Any], str, int]] = [
    ({"path": "/health"}, "connections", 50),
    ({"path": "/api/products"}, "connections", 50),
    ({"path": "/api/products", "users": None, "rate_rps": 1000, "deadline_ms": 500}, "replicas", 1),
    ({"path": "/api/products/{key}", "users": 50}, "keys", 1000),
    ({"path": "/api/products/{key}", "method": "PATCH", "body": '{"price": 12.5}'}, "keys", 1000),
    ({"path": "/api/sessions", "method": "POST"}, "connections", 20),
    ({"path": "/api/cart"}, "sessions", 500),
    ({"path": "/api/cart", "method": "POST", "body": '{"product_id": 1, "quantity": 1}'}, "sessions", 500),
    ({"path": "/api/storefront"}, "connections", 2),
    (
        {"path": "/api/fulfillments", "method": "POST", "body": ORDER, "headers": {"Idempotency-Key": "key-{n}"}},
        "stored fulfillments",
        50_000,
    ),
    ({"path": f"/api/fulfillments/{STORED_ID}", "expect_status": (200, 404)}, "stored fulfillments", 50_000),
]


def measure(workspace: Workspace, logs: Path) -> Table:
    table = Table(
        headings=["request", "input", "CPU per request, us", "at 10 times", "the system's memory, MB", "at 10 times"]
    )
    for number, (request, what, size) in enumerate(CASES):
        with ExitStack() as cleanup:
            turns = {}
            for count in (size, 10 * size):
                arm = arm_of(what, count, request)
                one = cleanup.enter_context(entrant(workspace, arm, logs / f"{number}-{count}", pinned=True))
                if what in FILLS:
                    FILLS[what](one, count)
                # A 404 is for the check before the table is filled.
                turns[str(count)] = partial(one.turn, msgspec.structs.replace(arm.load, expect_status=()))
            small, large = medians(turns, rounds=5).values()
        path = arm.load.path.replace(STORED_ID, "{id}").replace("{key}", "{id}")
        figures = (one[key] for key in ("stack_cpu_us_per_request", "memory_mb") for one in (small, large))
        table.add(f"`{arm.load.method} {path}`", f"{what}: {size:,}", *figures)
    return table
