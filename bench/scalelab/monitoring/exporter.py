"""Each process's CPU time, memory and calls in the live lab, for Prometheus."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from prometheus_client import CollectorRegistry, Metric, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from scalelab.definition.faults import SYSTEM_ROLES
from scalelab.stack.stack import Stack


class ProcessExporter(Collector):
    def __init__(self, stack: Stack) -> None:
        self._stack = stack

    def collect(self) -> Iterator[Metric]:
        cpu = CounterMetricFamily("scalelab_process_cpu_seconds", "With all that it started", labels=["process"])
        memory = GaugeMetricFamily("scalelab_process_memory_bytes", "With shared pages once", labels=["process"])
        calls = CounterMetricFamily("scalelab_process_calls", "Calls that it received", labels=["process"])
        # The lab's own thread may end a process meanwhile.
        for process in self._stack.having(*SYSTEM_ROLES):
            for family, read in ((cpu, process.usage.cpu_s), (memory, process.usage.memory_bytes)):
                with suppress(OSError):
                    if (value := read()) is not None:
                        family.add_metric([process.name], value)
        for name, dependency in self._stack.dependencies.items():
            with suppress(OSError):
                if self._stack.processes[dependency.name].answering:
                    calls.add_metric([name], dependency.calls())
        yield from (cpu, memory, calls)


def export(stack: Stack, port: int) -> Callable[[], None]:
    """Return what stops it."""
    registry = CollectorRegistry()
    registry.register(ProcessExporter(stack))
    server, _ = start_http_server(port, "127.0.0.1", registry)
    return server.shutdown
