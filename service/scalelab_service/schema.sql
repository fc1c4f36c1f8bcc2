CREATE TABLE products (
    id integer PRIMARY KEY,
    name text NOT NULL,
    description text NOT NULL,
    price numeric(12, 2) NOT NULL
);

CREATE TABLE price_history (
    product_id integer NOT NULL,
    price numeric(12, 2) NOT NULL,
    changed_at timestamptz NOT NULL DEFAULT clock_timestamp()
);

-- Stands for an expensive query: it reads its rows first, then holds its connection for delay_s.
CREATE FUNCTION read_products(first_id integer, last_id integer, delay_s float8) RETURNS SETOF products
LANGUAGE plpgsql AS $$
BEGIN
    -- Wait for any writer that has fenced the cache but not yet committed. The next statement sees its row.
    PERFORM pg_advisory_lock_shared(id), pg_advisory_unlock_shared(id) FROM generate_series(first_id, last_id) AS id;
    RETURN QUERY SELECT * FROM products WHERE id BETWEEN first_id AND last_id ORDER BY id;
    PERFORM pg_sleep(delay_s);
END $$;

CREATE FUNCTION change_price(product integer, new_price numeric, delay_s float8) RETURNS SETOF products
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_sleep(delay_s);
    PERFORM pg_advisory_xact_lock(product);
    INSERT INTO price_history (product_id, price) SELECT id, new_price FROM products WHERE id = product;
    RETURN QUERY UPDATE products SET price = new_price WHERE id = product RETURNING *;
END $$;

CREATE TABLE fulfillments (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    idempotency_key text UNIQUE,
    payload jsonb NOT NULL,
    correlation_id text NOT NULL,
    status text NOT NULL DEFAULT 'PROCESSING' CHECK (status IN ('PROCESSING', 'UNKNOWN', 'COMPLETED', 'FAILED')),
    turns integer NOT NULL DEFAULT 1,
    -- Until then the request is its owner's, or is waiting out a backoff. After it, any reconciler may take it.
    due_at timestamptz NOT NULL,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    settled_at timestamptz
);

CREATE INDEX ON fulfillments (due_at) WHERE settled_at IS NULL;
