// Fill an empty database.
import { pool } from "./database.js";

await pool.query(`
  CREATE TABLE venues AS SELECT n AS id, 'Venue ' || n AS name FROM generate_series(1, 100) n;
  CREATE TABLE events AS
    SELECT n AS id, 'Event ' || n AS title, 1 + n % 100 AS venue_id FROM generate_series(1, 100000) n;
  ALTER TABLE venues ADD PRIMARY KEY (id);
  ALTER TABLE events ADD PRIMARY KEY (id);
  CREATE INDEX events_by_title ON events (title);
  CREATE TABLE orders (reference text PRIMARY KEY, event_id int REFERENCES events, paid boolean DEFAULT false);
`);
await pool.end();
