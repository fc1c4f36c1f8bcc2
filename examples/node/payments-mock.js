// Stands for a payment provider. It takes the money, and then takes a while to answer.
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

const keys = new Set();
const charged = new Set();

createServer(async (request, response) => {
  if (request.url === "/metrics") {
    return response.end(`# TYPE double_charges_total counter\ndouble_charges_total ${keys.size - charged.size}\n`);
  }
  charged.add(await text(request));
  keys.add(request.headers["idempotency-key"]);
  await sleep(50);
  response.writeHead(201).end();
}).listen(process.env.PORT, process.env.HOST);
