"""A FastAPI service that knows nothing of scalelab: products from Postgres, with a Redis cache if CACHE is on."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from psycopg.rows import class_row
from psycopg_pool import AsyncConnectionPool
from pydantic import BaseModel, TypeAdapter
from redis.asyncio import Redis


class Product(BaseModel):
    id: int
    name: str
    description: str
    price: float


PRODUCTS = TypeAdapter(list[Product])
pool = AsyncConnectionPool(os.environ["DATABASE_URL"], min_size=10, kwargs={"autocommit": True}, open=False)
cache = Redis.from_url(os.environ["REDIS_URL"]) if os.environ.get("CACHE") == "on" else None


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with pool:
        await pool.wait()
        yield


app = FastAPI(lifespan=lifespan)


@app.get("/health")
async def health() -> str:
    return "ok"


@app.get("/api/products")
async def products() -> list[Product]:
    if cache and (cached := await cache.get("products")):
        return PRODUCTS.validate_json(cached)
    async with pool.connection() as connection, connection.cursor(row_factory=class_row(Product)) as cursor:
        found = await (await cursor.execute("SELECT * FROM products ORDER BY id")).fetchall()
    if cache:
        await cache.set("products", PRODUCTS.dump_json(found), ex=30)
    return found
