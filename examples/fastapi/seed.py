"""Fill an empty database."""

import os

import psycopg

with psycopg.connect(os.environ["DATABASE_URL"]) as connection:
    connection.execute("""
        CREATE TABLE products AS
        SELECT i AS id, 'Product ' || i AS name, 'Description for product ' || i AS description, 9.99 + i AS price
        FROM generate_series(1, 50) AS i
    """)
