"""Write a plan as the files that recorder.lua reads, and start wrk on them."""

import math
import signal
import time
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

import numpy as np

from scalelab.hosts import linux
from scalelab.hosts.process import Launch
from scalelab.load.plan import Plan, spell_out
from scalelab.loopback import on_the_wire
from scalelab.stack import tools
from scalelab_lb.settings import IDLE_PATH


def launch_wrk(plan: Plan, port: int, folder: Path, keep_bodies: bool, cores: linux.Cores) -> Launch:
    load = plan.load
    order, firsts = _distinct(plan)
    with (folder / "requests").open("wb") as file:
        for item in _request_file(plan, firsts, port, keep_bodies):
            file.write(b"%d\n%s" % (len(item), item) if isinstance(item, bytes) else f"{item}\n".encode())
    order.astype(np.uint32).tofile(folder / "order")
    plan.joins_s.tofile(folder / "joins")
    plan.leaves_s.tofile(folder / "leaves")
    tool = tools.require("wrk")
    # The script ends wrk itself. This limit is only a backstop.
    limit_s = math.ceil(load.warmup_s + load.measured_s + load.deadline_ms / 1000) + 10
    options = ["-t1", f"-c{plan.connections}", f"-d{limit_s}s", f"--timeout={limit_s}s"]
    script = str(resources.files("scalelab.load") / "recorder.lua")
    command = [str(tool.path), *options, "-s", script, f"http://127.0.0.1:{port}", "--", str(folder)]
    return Launch("wrk", command, tool.env, cores=cores, stop_signal=signal.SIGINT)


def lead_s(plan: Plan) -> float:
    """Time for every connection to open before the first request is due."""
    return 0.01 + plan.connections * 0.0001


def _distinct(plan: Plan) -> tuple[np.ndarray, np.ndarray]:
    """For each slot the number of its distinct request, and for each of those its first slot."""
    # A request's number settles its key and its session too.
    identity = np.where(
        plan.number > 0, -plan.number, plan.key.astype(np.int64) * (len(plan.cookies) + 1) + plan.session + 1
    )
    _, firsts, order = np.unique(identity * 256 + plan.kind, return_index=True, return_inverse=True)
    return order, firsts


def _request_file(plan: Plan, firsts: np.ndarray, port: int, keep_bodies: bool) -> Iterator[float | bytes]:
    load, mix, host = plan.load, plan.load.mix, f"127.0.0.1:{port}"
    yield time.CLOCK_MONOTONIC
    yield lead_s(plan)
    yield -1 if load.open_loop else load.think_ms / 1000
    yield load.warmup_s + load.measured_s
    # wrk mixes the headers of a reply that was cut off into the next one's, so this must overwrite the slot.
    yield f"GET {IDLE_PATH} HTTP/1.1\r\nHost: {host}\r\nX-Slot: none\r\n\r\n".encode()
    yield len(firsts)
    for slot in firsts:
        request = mix[plan.kind[slot]]
        cookie = plan.cookies[int(plan.session[slot])] if request.session else ""
        path, headers, body = spell_out(request, int(plan.key[slot]), int(plan.number[slot]), cookie)
        length = {"Content-Length": len(body)} if body or request.method.upper() != "GET" else {}
        lines = "".join(f"{name}: {value}\r\n" for name, value in {"Host": host, **headers, **length}.items())
        yield int(keep_bodies)
        yield f"{request.method.upper()} {on_the_wire(path)} HTTP/1.1\r\n{lines}X-Slot: ".encode()
        yield b"\r\n\r\n" + body
        yield request.expect_text.encode()
