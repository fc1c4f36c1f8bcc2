"""One trial: check the replies, then run the load and its faults against a stack, and gather the evidence."""

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from scalelab.analysis.evidence import Evidence
from scalelab.analysis.figures import READS_BODIES
from scalelab.collectors.sampler import Sampler
from scalelab.definition.experiment import Arm
from scalelab.definition.faults import Fault
from scalelab.definition.metrics import METRICS
from scalelab.errors import BadInput, CannotMeasure
from scalelab.hosts.linux import on_cores
from scalelab.hosts.process import Process, wait_ready
from scalelab.load import preflight
from scalelab.load.plan import make_plan
from scalelab.load.recording import Recording, StartBarrier
from scalelab.run import books
from scalelab.stack.injection import inject
from scalelab.stack.stack import Stack

SAMPLE_EVERY_S = 0.1
MAX_FAULT_LATE_S = 0.5


@dataclass(frozen=True)
class Observation:
    evidence: Evidence
    send_lag_p99_ms: float
    # The harness itself was held up, so the same trial is worth another try.
    fell_behind: str | None
    # From the first request to the last reply.
    loaded_s: float


class Driver:
    """Drives a fresh stack, with one load or with several in turn."""

    def __init__(self, stack: Stack, tick: Callable[[], None] = lambda: None) -> None:
        self._stack, self._tick = stack, tick
        self._next_number = 1
        self._sampler = Sampler(stack)
        arm, ports = stack.arm, [stack.port, stack.replica_ports["api-1"]]
        self._cookies = preflight.open_sessions(ports, arm.load)
        preflight.check_replies(ports, arm.load, self._cookies, stack.replicas, shop=arm.service is None)
        for fault in arm.faults:
            if fault.at_s is None:
                wait_ready(self._inject(fault))

    def observe(self, arm: Arm, seed: int, barrier: StartBarrier | None = None) -> Observation:
        """`arm` is the stack's own, or a variant with another load."""
        stack, metrics = self._stack, {figure.metric for figure in arm.figures}
        plan = make_plan(arm.load, seed, self._cookies, self._next_number)
        self._next_number += len(plan.kind)
        cores, keep_bodies = stack.options.placement.others, not metrics.isdisjoint(READS_BODIES)
        sampler = self._sampler
        sampler.begin({METRICS[metric].source for metric in metrics})
        try:
            counted = books.requests_counted(stack) if "uncounted_replies" in metrics else 0
            sampler.sample(lambda: -arm.load.warmup_s - SAMPLE_EVERY_S)
            with (
                on_cores(cores),
                Recording(
                    stack.workspace, plan, stack.port, stack.options.logs, keep_bodies, cores, barrier
                ) as recording,
            ):
                wall_zero = time.time() - recording.now_s()
                fired, late = self._follow(arm, recording, sampler)
                loaded_s = arm.load.warmup_s + recording.now_s()
                recorded = recording.finish()
            found = books.read_books(stack, metrics, counted, wall_zero)
        except OSError as error:
            stack.check()
            raise CannotMeasure(f"a server stopped answering the harness: {error}") from None
        stack.check()
        evidence = Evidence(arm.load, recorded.history, stack.replicas, sampler.counters(), found, fired)
        return Observation(evidence, recorded.send_lag_p99_ms, recorded.fell_behind or late, loaded_s)

    def _follow(self, arm: Arm, recording: Recording, sampler: Sampler) -> tuple[list[tuple[float, str]], str | None]:
        waiting = deque((fault.at_s, fault) for fault in arm.faults if fault.at_s is not None)
        fired, late = [(0.0, str(fault)) for fault in arm.faults if fault.at_s is None], None
        while True:
            over = recording.is_over()
            sampler.sample(recording.now_s)
            while waiting and waiting[0][0] <= recording.now_s():
                due_s, fault = waiting.popleft()
                fired.append((recording.now_s(), str(fault)))
                if fired[-1][0] - due_s > MAX_FAULT_LATE_S:
                    late = f"the fault `{fault}` fired {fired[-1][0] - due_s:.1f} s late"
                self._inject(fault)
            self._stack.check()
            self._tick()
            if over and not waiting:
                return fired, late
            # Samples fall on round times, which is where phases begin and end.
            now_s = recording.now_s()
            next_s = (math.floor(now_s / SAMPLE_EVERY_S) + 1) * SAMPLE_EVERY_S
            next_s = min(next_s, waiting[0][0]) if waiting else next_s
            recording.wait(min(next_s, arm.load.measured_s) if now_s < arm.load.measured_s else next_s)

    def _inject(self, fault: Fault) -> list[Process]:
        try:
            return inject(self._stack, fault)
        except (OSError, BadInput) as error:
            raise CannotMeasure(f"the fault `{fault}` never fired: {error}") from None
