"""What a stack has used so far. The difference of two readings is the cost of whatever came between them."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import psutil

from scalelab.collectors.statements import Statements
from scalelab.definition.faults import SYSTEM_ROLES
from scalelab.definition.metrics import CPU, MEMORY_GROWTH, OPEN_FILES_GROWTH
from scalelab.definition.system import calls_metric
from scalelab.hosts import linux
from scalelab.stack.stack import Stack


@dataclass(frozen=True)
class Spent:
    seconds: float
    # By the name of the metric that is this amount per request.
    amounts: Mapping[str, float]
    # Calls, by the id of each statement that had any.
    statements: Mapping[int, int]

    def __sub__(self, earlier: Spent) -> Spent:
        amounts = {name: one - earlier.amounts[name] for name, one in self.amounts.items() if name in earlier.amounts}
        calls = {one: count - earlier.statements.get(one, 0) for one, count in self.statements.items()}
        return Spent(self.seconds - earlier.seconds, amounts, {one: count for one, count in calls.items() if count > 0})


def system_cpu_s(stack: Stack) -> float:
    return sum(process.usage.cpu_s() or 0 for process in stack.having(*SYSTEM_ROLES))


def spent_by(stack: Stack, statements: Statements) -> Spent:
    """An amount that cannot be read, as from a server that a fault has stopped, is left out."""
    amounts = {CPU: system_cpu_s(stack) * 1e6, MEMORY_GROWTH.name: 0, OPEN_FILES_GROWTH.name: 0}
    for name, dependency in stack.dependencies.items():
        with suppress(OSError):
            amounts[calls_metric(name)] = dependency.calls()
    calls: dict[int, int] = {}
    if stack.postgres and stack.processes["postgres"].answering:
        with suppress(OSError):
            calls = statements.calls_by_id()
    # How many connections HAProxy keeps open is not the service's choice.
    from_haproxy = linux.connections_to(stack.replica_ports.values())
    for process in (member for one in stack.having("replica", "worker") for member in one.family()):
        with suppress(psutil.Error, OSError):
            amounts[MEMORY_GROWTH.name] += linux.allocated_bytes(process)
            amounts[OPEN_FILES_GROWTH.name] += linux.open_files(process, without=from_haproxy)
    return Spent(time.monotonic(), amounts, calls)
