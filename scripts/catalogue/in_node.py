"""Changes to examples/node. perf sees only CPU time, so a wait has no function to be named."""

from scripts.catalogue.cases import Application, Case, Edit

SERVER, LOAD = "server.js", "experiments/tickets.toml"
CHECKSUM = """
function checksum(steps) {
  let sum = 1;
  for (let step = 0; step < steps; step++) sum = (sum * 31 + step) % 1000003;
  globalThis.lastChecksum = sum;
}
"""
HEALTH = '  "GET /health": async () => [200, { status: "ok" }],\n'
ROUTING = "  const route = routes"
LIST = "await rows(`${EVENTS} ORDER BY e.id DESC LIMIT 20`)"
SEARCH = 'await rows(`${EVENTS} WHERE e.title = $1`, query.get("title"))'
INSERT = '    await rows("INSERT'
EACH_VENUE = """
async function eventsWithVenues() {
  const events = await rows("SELECT id, title, venue_id FROM events ORDER BY id DESC LIMIT 20");
  const venue = async ({ venue_id }) => (await rows("SELECT name FROM venues WHERE id = $1", venue_id))[0].name;
  const shown = [];
  for (const event of events) shown.push({ id: event.id, title: event.title, venue: await venue(event) });
  return shown;
}
"""
LOCK = """
let last = Promise.resolve();
function oneAtATime(work) {
  const done = last.then(work);
  last = done.catch(() => {});
  return done;
}
"""
RATE_LIMIT = """
let recent = [];
function isOverLimit() {
  recent = recent.filter((at) => at > Date.now() - 1000);
  return recent.length >= 160 || !recent.push(Date.now());
}
"""
CHARGE = """    await fetch(`${process.env.PAYMENTS_URL}/charges`, {
      method: "POST", headers: { "Idempotency-Key": reference }, body: reference });
"""
SQL_CHECKSUM = '(await rows("SELECT sum(n * 31 % 1000003) FROM generate_series(1, 4000) n"), '
STALL = "setInterval(() => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 200), 1000);\n"
STATUS_CALL = "  await (await fetch(`${process.env.PAYMENTS_URL}/metrics`)).text();\n"
CONNECT = '    connect(new URL(process.env.PAYMENTS_URL).port, "127.0.0.1").on("error", () => {});\n'
LEAK_KB = 20


def on_each_request(line: str, below: str = "") -> list[Edit]:
    return [
        Edit(SERVER, ROUTING, f'  if (url.pathname !== "/health") {{ {line} }}\n{ROUTING}'),
        Edit(SERVER, "", below),
    ]


def on_search(expression: str, below: str = "") -> list[Edit]:
    return [Edit(SERVER, SEARCH, f"({expression}, {SEARCH})"), Edit(SERVER, "", below)]


def search_weight(weight: float) -> list[Edit]:
    return [Edit(LOAD, "weight = 10", f"weight = {weight}")]


NODE = Application(
    "node",
    "tickets",
    pilot_steps=100_000,
    cases=[
        Case("5% more CPU", on_each_request("checksum(OVERALL_STEPS);", CHECKSUM), cause="checksum"),
        Case(
            "25% more CPU on a tenth of the traffic",
            on_search("checksum(REQUEST_STEPS)", CHECKSUM),
            setting=search_weight(1.778),
            request="search",
            cause="checksum",
        ),
        Case(
            "an N+1",
            [Edit(SERVER, LIST, "await eventsWithVenues()"), Edit(SERVER, "", EACH_VENUE)],
            request="events",
            cause="FROM venues WHERE",
        ),
        Case(
            "a dropped index",
            [Edit("seed.js", "  CREATE INDEX events_by_title ON events (title);\n", "")],
            request="search",
            cause="e.title = ?",
        ),
        Case(
            "a 100 ms wait on 2% of the traffic",
            on_search("await new Promise((done) => setTimeout(done, 100))"),
            setting=search_weight(0.327),
            request="search",
        ),
        Case(
            "a global lock",
            [
                Edit(
                    SERVER,
                    "await route(request, url.searchParams)",
                    "await oneAtATime(() => route(request, url.searchParams))",
                ),
                Edit(SERVER, "", LOCK),
            ],
            # A lock costs little until somebody waits while holding it.
            setting=[Edit(SERVER, INSERT, CHARGE + INSERT)],
        ),
        Case(
            f"a leak of {LEAK_KB} kB per request",
            on_each_request(f"kept.push(Buffer.alloc({LEAK_KB * 1000}, 1));", "const kept = [];\n"),
        ),
        Case(
            "a leak of connections",
            [
                Edit(
                    SERVER,
                    INSERT,
                    CONNECT + INSERT,
                ),
                Edit(SERVER, "", 'import { connect } from "node:net";\n'),
            ],
            request="order",
        ),
        Case(
            "a 200 ms stall once a second",
            [
                Edit(
                    SERVER,
                    "",
                    STALL,
                )
            ],
        ),
        Case("1 error in 200", on_each_request("if (Math.random() < 1 / 200) return response.writeHead(500).end();")),
        Case(
            "a rate limit under the load",
            on_each_request("if (isOverLimit()) return response.writeHead(429).end();", RATE_LIMIT),
        ),
        Case(
            "work moved into SQL, where it costs more",
            [Edit(SERVER, "(checksum(4000), ", SQL_CHECKSUM)],
            setting=on_search("checksum(4000)", CHECKSUM),
            request="search",
            cause="generate_series",
        ),
        Case(
            "a reply ten times larger",
            [Edit(SERVER, LIST, f'({LIST}).map((event) => ({{ ...event, about: "See it. ".repeat(62) }}))')],
            request="events",
        ),
        Case(
            "an extra call to the payment API",
            [
                Edit(
                    "worker.js",
                    "  const reply =",
                    f"{STATUS_CALL}  const reply =",
                )
            ],
            request="order",
        ),
        Case("identical code", [], is_innocent=True),
        Case(
            "renames",
            [Edit(SERVER, "EVENTS", "EVENTS_WITH_VENUES"), Edit(SERVER, "routes", "handlers")],
            is_innocent=True,
        ),
        Case("comments", [Edit(SERVER, '  "GET', '  // It changes nothing.\n  "GET')], is_innocent=True),
        Case(
            "a reordered function",
            [Edit(SERVER, HEALTH, ""), Edit(SERVER, '  "POST', f'{HEALTH}  "POST')],
            is_innocent=True,
        ),
    ],
)
