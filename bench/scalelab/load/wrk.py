"""Write a plan as the files that recorder.lua reads, and start wrk on them."""

import math
import signal
import time
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

import numpy as np

from scalelab.definition.faults import replica
from scalelab.definition.settings import MAX_REPLICAS
from scalelab.hosts import linux
from scalelab.hosts.process import Launch
from scalelab.load.cookies import header_for
from scalelab.load.plan import Plan
from scalelab.load.template import Field, Template
from scalelab.stack import tools
from scalelab_lb.settings import IDLE_PATH


def launch_wrk(plan: Plan, port: int, folder: Path, keep_bodies: bool, cores: linux.Cores, via_port: int) -> Launch:
    """Requests name `port` as their host, and are sent to `via_port`."""
    load = plan.load
    with (folder / "requests").open("wb") as file:
        for item in _request_file(plan, port, keep_bodies):
            file.write(b"%d\n%s" % (len(item), item) if isinstance(item, bytes) else f"{item}\n".encode())
    np.column_stack([plan.kind, plan.key, plan.number, plan.session]).astype(np.int32).tofile(folder / "slots")
    plan.joins_s.tofile(folder / "joins")
    plan.leaves_s.tofile(folder / "leaves")
    tool = tools.require("wrk")
    # The script ends wrk itself. This limit is only a backstop.
    limit_s = math.ceil(load.warmup_s + load.measured_s + load.deadline_ms / 1000) + 10
    # The timeout ends no request. It only sizes wrk's own histogram, at 8 MB a second.
    options = ["-t1", f"-c{plan.connections}", f"-d{limit_s}s", "--timeout=1s"]
    script = str(resources.files("scalelab.load") / "recorder.lua")
    command = [str(tool.path), *options, "-s", script, f"http://127.0.0.1:{via_port}", "--", str(folder)]
    return Launch("wrk", command, tool.env, cores=cores, stop_signal=signal.SIGINT)


def lead_s(plan: Plan) -> float:
    """Time for every connection to open before the first request is due."""
    return 0.01 + plan.connections * 0.0001


def _request_file(plan: Plan, port: int, keep_bodies: bool) -> Iterator[float | bytes]:
    load = plan.load
    yield time.CLOCK_MONOTONIC
    yield lead_s(plan)
    yield -1 if load.open_loop else load.think_ms / 1000
    yield load.warmup_s + load.measured_s
    yield int(keep_bodies)
    # wrk mixes the headers of a reply that was cut off into the next one's, so this must overwrite the slot.
    yield f"GET {IDLE_PATH} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nX-Slot: none\r\n\r\n".encode()
    yield MAX_REPLICAS
    yield from (replica(number).name.encode() for number in range(1, MAX_REPLICAS + 1))
    yield len(load.mix)
    for kind, request in enumerate(load.mix):
        template = Template(request, port, session=request.session)
        yield request.expect_text.encode()
        yield sum(len(piece) for piece in template.body if isinstance(piece, bytes))
        yield from (template.body.count(Field.KEY), template.body.count(Field.NUMBER))
        yield len(template.pieces)
        for piece in template.pieces:
            yield from (0, piece) if isinstance(piece, bytes) else (int(piece),)
        sessions = np.unique(plan.session[plan.kind == kind]).tolist() if request.session else []
        yield len(sessions)
        for session in sessions:
            yield from (session, template.cookie_field(header_for(plan.jars[session], request.path)))
