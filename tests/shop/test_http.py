"""Real replies through HAProxy, each held against the OpenAPI description."""

import json
import re
import socket
import uuid

import jsonschema
import pytest

from driving import eventually
from scalelab_lab.shop import CATALOG

ORDER = {"order_id": "A-1", "items": [{"product_id": 1, "quantity": 2}]}
UNKNOWN_PRODUCT = ORDER | {"items": [{"product_id": 99, "quantity": 2}]}
HUGE = b'{"price": 1' + b" " * 1_100_000 + b"}"
NOBODY = {"Cookie": "session=" + "0" * 32}


@pytest.fixture(scope="module")
def described(default_shop):
    description = default_shop.get("/openapi.json")

    def call(method, path, body=None, **headers):
        reply = default_shop.call(method, path, body, **headers)
        [template] = [one for one in description["paths"] if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", one), path)]
        response = description["paths"][template][method.lower()]["responses"][str(reply.status)]
        response = description["components"]["responses"].get(response.get("$ref", "").split("/")[-1], response)
        schema = response["content"][reply.headers["Content-Type"]]["schema"]
        jsonschema.validate(json.loads(reply.body), {**schema, "components": description["components"]})
        assert all(name in reply.headers for name, one in response.get("headers", {}).items() if one["required"])
        assert re.fullmatch(r"api-[123]", reply.headers["X-Replica"])
        call.reached.add((template, method.lower()))
        return reply.status, json.loads(reply.body), reply.headers

    call.reached = set()
    call.operations = {(path, method) for path, methods in description["paths"].items() for method in methods}
    return call


def test_every_operation_answers_as_described(described):
    assert described("GET", "/health")[0] == 200
    assert described("GET", "/api/products")[1] == CATALOG
    assert described("PATCH", "/api/products/7", {"price": 12.5})[1] == CATALOG[6] | {"price": 12.5}
    assert described("GET", "/api/products/7")[1]["price"] == 12.5
    cookie = described("POST", "/api/sessions")[2]["Set-Cookie"].partition(";")[0]
    for _ in range(3):
        described("POST", "/api/cart", {"product_id": 3, "quantity": 2}, Cookie=cookie)
    assert described("GET", "/api/cart", Cookie=cookie)[1] == {"items": [{"product_id": 3, "quantity": 6}]}
    assert list(described("GET", "/api/storefront")[1]) == ["hot_deals", "fashion", "toys", "missing"]
    assert described("GET", "/api/storefront/toys")[0] == 200
    _, created, headers = described("POST", "/api/fulfillments", ORDER, Idempotency_Key="first")
    assert described("GET", headers["Location"])[1]["id"] == created["id"]
    assert described.reached == described.operations


@pytest.mark.parametrize(
    ("method", "path", "body", "headers", "status", "cause"),
    [
        *(("GET", f"/api/products/{id}", None, {}, 400, "product id") for id in ("x", "0", "-1", "1.0", "9" * 30, "٣")),
        ("GET", "/api/products/51", None, {}, 404, "no product 51"),
        ("PATCH", "/api/products/51", {"price": 1}, {}, 404, "no product 51"),
        *(("PATCH", "/api/products/1", {"price": x}, {}, 400, "price") for x in (-1, "5", None, 1e30, 1.005, True)),
        *(("PATCH", "/api/products/1", raw, {}, 400, "Bad body") for raw in (b"", b"{", b"\xff", b'{"price": NaN}')),
        ("PATCH", "/api/products/1", {"prize": 1}, {}, 400, "prize"),
        pytest.param("PATCH", "/api/products/1", HUGE, {}, 413, "1 MB", id="huge"),
        ("GET", "/api/cart", None, {}, 400, "cookie is missing"),
        ("GET", "/api/cart", None, {"Cookie": "session=../x"}, 400, "cookie is malformed"),
        ("GET", "/api/cart", None, NOBODY, 404, "session is unknown"),
        ("POST", "/api/cart", {"product_id": 1, "quantity": 1}, NOBODY, 404, "session is unknown"),
        ("POST", "/api/cart", {"product_id": 1, "quantity": 0}, NOBODY, 400, "quantity"),
        ("POST", "/api/cart", {"product_id": 99, "quantity": 1}, NOBODY, 404, "no product 99"),
        ("GET", "/api/storefront/cars", None, {}, 404, "hot_deals"),
        ("POST", "/api/fulfillments", ORDER, {}, 400, "Idempotency-Key"),
        ("POST", "/api/fulfillments", ORDER, {"Idempotency_Key": "k" * 300}, 400, "Idempotency-Key"),
        ("POST", "/api/fulfillments", ORDER | {"items": []}, {"Idempotency_Key": "k"}, 400, "items"),
        ("POST", "/api/fulfillments", ORDER | {"order_id": "a\0"}, {"Idempotency_Key": "k"}, 400, "order_id"),
        ("POST", "/api/fulfillments", UNKNOWN_PRODUCT, {"Idempotency_Key": "k"}, 404, "no product 99"),
        ("GET", "/api/fulfillments/1", None, {}, 400, "UUID"),
        ("GET", f"/api/fulfillments/{uuid.UUID(int=1)}", None, {}, 404, "no fulfillment"),
    ],
)
def test_bad_input_gets_a_problem_that_names_the_cause(described, method, path, body, headers, status, cause):
    found, problem, _ = described(method, path, body, **headers)
    assert (found, problem["status"]) == (status, status)
    assert cause in problem["detail"]


@pytest.mark.parametrize(
    "path", ["/metrics", "//metrics", "/%6detrics", "/api/../metrics", "/switches", "/api/nothing"]
)
def test_the_public_port_reaches_nothing_else(default_shop, path):
    reply = default_shop.call("GET", path)
    assert (reply.status, reply.headers["Content-Type"]) == (404, "application/problem+json")


def test_an_http_1_0_client_is_served(default_shop):
    with socket.create_connection(("127.0.0.1", default_shop.stack.port)) as client:
        client.sendall(b"GET /health HTTP/1.0\r\n\r\n")
        assert client.recv(100).split()[1] == b"200"


def test_latency_buckets_run_from_a_tenth_of_a_millisecond_to_30_seconds(default_shop):
    default_shop.call("GET", "/api/products", replica="api-1")
    bounds = re.findall(rb'le="([\d.]+)"', default_shop.call("GET", "/metrics", replica="api-1").body)
    assert (min(map(float, bounds)), max(map(float, bounds))) == (0.0001, 30)


@pytest.mark.parametrize("action", ["kill", "hang", "fail"])
def test_the_storefront_names_a_missing_section_and_leaves_no_call_running(shop, described, action):
    shop.fault(action, "fashion")
    status, page, headers = described("GET", "/api/storefront")
    assert (status, page["missing"], headers["X-Degraded"]) == (200, ["fashion"], "true")
    assert list(page) == ["hot_deals", "toys", "missing"]
    if action == "hang":
        eventually(lambda: shop.stack.dependencies["fashion"].counts()["in_flight"] == 0)
