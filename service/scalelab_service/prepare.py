"""Create the tables and the products: `python -m scalelab_service.prepare`."""

from importlib import resources

import psycopg

from scalelab_service.settings import Deployment

SEED = """
    INSERT INTO products
    SELECT i, 'Product ' || i, 'Description for product ' || i, 9.99 + i FROM generate_series(1, %s) AS i
"""


def prepare(deployment: Deployment) -> None:
    with psycopg.connect(deployment.database_url) as connection:
        connection.execute(resources.files("scalelab_service").joinpath("schema.sql").read_bytes())
        connection.execute(SEED, [deployment.settings.products])
        connection.execute("ANALYZE products")


if __name__ == "__main__":
    prepare(Deployment.from_environment())
