import asyncio
import json
import sqlite3
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from driving import eventually, running_shop
from fake_time import now, simulate
from scalelab_lab.final_state import ledger_of
from scalelab_lab.plugin import PARTNER
from scalelab_service.fulfillment.gateway import ATTEMPTS, OWN_S, Gateway
from scalelab_service.fulfillment.partner_client import TIMEOUT_S, Answer
from scalelab_service.fulfillment.records import Fulfillment, Status
from scalelab_service.metrics import Metrics
from scalelab_service.patterns.backoff import Backoff


def order(shop, key, quantity=2, **headers):
    body = {"order_id": key, "items": [{"product_id": 1, "quantity": quantity}]}
    reply = shop.call("POST", "/api/fulfillments", body, Idempotency_Key=key, **headers)
    return reply.status, json.loads(reply.body), reply.headers


def settled(shop, id):
    return eventually(lambda: {shop.get(f"/api/fulfillments/{id}")["status"]} & {"COMPLETED", "FAILED"}).pop()


def shipments(shop, key):
    with closing(sqlite3.connect(ledger_of(shop.stack))) as ledger:
        return ledger.execute(
            "SELECT correlation_id FROM ledger WHERE order_id = ? AND decision = 'shipped'", [key]
        ).fetchall()


@pytest.fixture
def key():
    return uuid.uuid4().hex


def test_with_hedging_on_a_slow_read_is_sent_twice_and_a_slow_write_once(workspace, tmp_path):
    with running_shop(workspace, tmp_path, ["toys", "partner"], replicas=1, hedging=True) as shop:
        for number in range(60):
            shop.call("GET", "/api/storefront/toys")
            order(shop, f"quick-{number}")
        called = {name: shop.stack.dependencies[name].counts for name in ("toys", "partner")}
        before = {name: counts()["calls"] for name, counts in called.items()}
        for name in called:
            shop.fault("slow", name, delay_ms=100)
        for number in range(5):
            order(shop, f"slow-{number}")
        for _ in range(25):
            shop.call("GET", "/api/storefront/toys")
        assert called["partner"]()["calls"] - before["partner"] == 5
        assert called["toys"]()["calls"] - before["toys"] > 25


def test_a_repeat_is_replayed_whatever_its_spelling_and_another_payload_is_422(shop, key):
    _, first, headers = order(shop, key, X_Correlation_ID="trace-7")
    assert (settled(shop, first["id"]), headers["Idempotent-Replayed"]) == ("COMPLETED", None)
    respelt = b'{ "items": [{"quantity": 2, "product_id": 1}],\n "order_id": "%s" }' % key.encode()
    again = shop.call("POST", "/api/fulfillments", respelt, Idempotency_Key=key)
    assert (again.status, json.loads(again.body)["id"], again.headers["Idempotent-Replayed"]) == (
        201,
        first["id"],
        "true",
    )
    assert order(shop, key, quantity=3)[0] == 422
    assert shipments(shop, key) == [("trace-7",)]
    logs = {path.stem[:3] for path in shop.stack.options.logs.glob("*.log") if "trace-7" in path.read_text()}
    assert logs == {"api", "par"}


def test_concurrent_duplicates_on_every_replica_have_one_owner(shop, key):
    with ThreadPoolExecutor(12) as pool:
        replies = list(pool.map(lambda _: order(shop, key), range(12)))
    [id] = {body["id"] for _, body, _ in replies}
    assert sum("Idempotent-Replayed" not in headers for _, _, headers in replies) == 1
    assert (settled(shop, id), len(shipments(shop, key))) == ("COMPLETED", 1)


@pytest.mark.parametrize("kind", PARTNER.kinds)
def test_under_each_fault_of_the_partner_the_client_is_told_the_truth(shop, key, kind):
    shop.fault("flaky", kinds=(kind,))
    status, told, _ = order(shop, key)
    assert status == {"COMPLETED": 201, "FAILED": 424}.get(told["status"], 202)
    if kind == "refuse":
        assert settled(shop, told["id"]) == "FAILED"
    shop.fault("heal")
    assert (settled(shop, told["id"]), len(shipments(shop, key))) == (
        ("FAILED", 0) if kind == "refuse" else ("COMPLETED", 1)
    )
    assert told["status"] in ("PROCESSING", "UNKNOWN", settled(shop, told["id"]))


def test_no_connection_is_held_while_the_partner_hangs_and_the_key_is_owned_first(shop, key):
    partner = shop.stack.dependencies["partner"]
    shop.fault("hang", "partner")
    calls = partner.counts()["calls"]
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(order, shop, key)
        eventually(lambda: partner.counts()["calls"] > calls)
        assert shop.sql(f"SELECT 1 FROM fulfillments WHERE idempotency_key = '{key}'")
        assert not shop.sql("SELECT 1 FROM pg_stat_activity WHERE state LIKE 'idle in transaction%'")
        assert reply.result()[0] == 202
    shop.fault("heal")
    assert (settled(shop, reply.result()[1]["id"]), len(shipments(shop, key))) == ("COMPLETED", 1)


def test_the_partners_ledger_survives_its_crash(shop, key):
    id = order(shop, key)[1]["id"]
    settled(shop, id)
    shop.fault("restart", "partner")
    shop.sql(f"UPDATE fulfillments SET status = 'PROCESSING', settled_at = NULL WHERE id = '{id}'")
    assert (settled(shop, id), len(shipments(shop, key))) == ("COMPLETED", 1)


class ScriptedPartner:
    def __init__(self, answers):
        self.answers, self.shipped_at, self.given = iter(answers), [], []

    async def ship(self, fulfillment, keyed):
        self.shipped_at.append(now())
        answer = next(self.answers)
        await asyncio.sleep(TIMEOUT_S if answer.status is Status.UNKNOWN else 0)
        self.given.append(answer)
        return answer

    async def ask(self, fulfillment):
        await asyncio.sleep(TIMEOUT_S)
        return Answer(Status.UNKNOWN)

    async def record(self, id, status, retry_in_s):
        self.retry_in_s = retry_in_s
        return status


answers = st.builds(Answer, st.sampled_from(Status), st.sampled_from([0, 0, 1, 30]))


@given(st.lists(answers, min_size=ATTEMPTS, max_size=ATTEMPTS), st.sampled_from([Status.PROCESSING, Status.UNKNOWN]))
def test_a_turn_never_claims_more_than_it_knows_and_honours_retry_after(script, began_as):
    partner = ScriptedPartner(script)
    gateway = Gateway(partner, partner, Backoff(0.05, 2, Random(1)), Metrics(), now, asyncio.sleep, keyed=True)

    async def main():
        return await gateway.take_turn(Fulfillment("id", began_as, "{}", "trace", 1), "request"), now()

    status, took_s = simulate(main())
    heard = [answer.status for answer in partner.given]
    assert took_s < OWN_S
    assert not any(one.final for one in heard[:-1])
    doubt = Status.UNKNOWN if Status.UNKNOWN in (began_as, *heard) else Status.PROCESSING
    assert status is (heard[-1] if heard[-1].final else doubt)
    next_calls_at = [*partner.shipped_at[1:], took_s + partner.retry_in_s]
    for called_at, answer, next_at in zip(partner.shipped_at, partner.given, next_calls_at, strict=True):
        assert next_at - called_at >= answer.retry_after_s
