// A ticket shop that knows nothing of scalelab. An order is stored unpaid, and the worker charges it.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { pool } from "./database.js";

const EVENTS = "SELECT e.id, e.title, v.name AS venue FROM events e JOIN venues v ON v.id = e.venue_id";
const rows = async (text, ...values) => (await pool.query(text, values)).rows;

const routes = {
  "GET /health": async () => [200, { status: "ok" }],
  "GET /events": async () => [200, await rows(`${EVENTS} ORDER BY e.id DESC LIMIT 20`)],
  "GET /search": async (_, query) => [200, await rows(`${EVENTS} WHERE e.title = $1`, query.get("title"))],
  "POST /orders": async (request) => {
    const { reference, event } = await json(request);
    await rows("INSERT INTO orders (reference, event_id) VALUES ($1, $2)", reference, event);
    return [201, { reference }];
  },
};

createServer(async (request, response) => {
  const url = new URL(request.url, "http://localhost");
  const route = routes[`${request.method} ${url.pathname}`] ?? (async () => [404, { error: "No such page." }]);
  const [status, body] = await route(request, url.searchParams).catch((error) => {
    console.error(error);
    return [500, { error: "It failed." }];
  });
  response.writeHead(status, { "Content-Type": "application/json" }).end(JSON.stringify(body));
}).listen(process.env.PORT, process.env.HOST);
