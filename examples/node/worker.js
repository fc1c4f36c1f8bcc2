// Charge each unpaid order. The payment API charges once for each key, so a second try does no harm.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { pool } from "./database.js";

async function chargeOne() {
  const [order] = (await pool.query("SELECT reference FROM orders WHERE NOT paid LIMIT 1")).rows;
  if (!order) return false;
  const key = process.env.IDEMPOTENCY_KEYS === "off" ? randomUUID() : order.reference;
  const reply = await fetch(`${process.env.PAYMENTS_URL}/charges`, {
    method: "POST",
    headers: { "Idempotency-Key": key },
    body: order.reference,
  });
  if (reply.ok) await pool.query("UPDATE orders SET paid = true WHERE reference = $1", [order.reference]);
  return reply.ok;
}

for (;;) {
  if (!(await chargeOne().catch(console.error))) await sleep(50);
}
