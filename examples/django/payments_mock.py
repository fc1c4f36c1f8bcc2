"""Stands for a payment provider. It writes each charge to a ledger, and then takes a while to answer.

`payments_mock.py serve LEDGER PORT` serves. `payments_mock.py twice LEDGER` lists the references charged again, and
`payments_mock.py count LEDGER` counts them.
"""

import json
import sys
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ANSWER_S = 0.05
action, ledger = sys.argv[1], Path(sys.argv[2])


class Payments(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self._answer(200)

    def do_POST(self) -> None:
        charge = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with ledger.open("a") as file:
            print(self.headers["Idempotency-Key"], charge["reference"], file=file)
        time.sleep(ANSWER_S)
        self._answer(201)

    def _answer(self, status: int) -> None:
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()


if action == "serve":
    ledger.touch()
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[3])), Payments).serve_forever()
else:
    # A key that comes again is no new charge.
    charges = Counter(line.split()[1] for line in set(ledger.read_text().splitlines()))
    again = [reference for reference, count in charges.items() for _ in range(count - 1)]
    print(len(again) if action == "count" else "\n".join(again))
