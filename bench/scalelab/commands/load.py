"""`scalelab load`: its options as the keys of a `[load]` table, and which kind of service they are for."""

import re
from dataclasses import fields
from typing import Any

from scalelab.commands.drive import drive
from scalelab.commands.load_url import UrlOptions, load_url
from scalelab.errors import BadInput, Exit

DEFAULT_RATE_RPS = 100


def load(target: str | None, options: dict[str, Any]) -> Exit:
    pace = {key: options[key] for key in ("think_ms", "duration_s", "warmup_s", "deadline_ms")}
    pace |= {"rate_rps": DEFAULT_RATE_RPS} if options["users"] is None else {"users": options["users"]}
    pace |= {} if options["rate"] is None else {"rate_rps": options["rate"]}
    if not all(":" in header for header in options["header"]):
        raise BadInput("--header: give a name and a value, as in 'Idempotency-Key: key-{n}'.")
    call = {key: options[key] for key in ("method", "body", "expect_status", "expect_text")}
    call["headers"] = {name.strip(): value.strip() for name, value in (one.split(":", 1) for one in options["header"])}

    if target and not target.startswith("/"):
        if options["like"]:
            raise BadInput("--like is for the live lab. To send a file's mix to a URL, give that file a service.url.")
        url = target if re.match(r"\w+://", target) else f"http://{target}"
        return load_url(url, pace | call, UrlOptions(**{one.name: options[one.name] for one in fields(UrlOptions)}))
    if any(options[key] for key in ("allowed_hosts", "ca_file", "save", "html")) or options["rounds"] > 1:
        raise BadInput("--allow-host, --ca-file, --rounds, --save and --html go with a URL.")
    return drive(pace, call | {"path": target}, options["like"])
