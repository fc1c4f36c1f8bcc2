"""The live lab at a glance, from Prometheus: a panel on a terminal, and plain lines elsewhere."""

from collections import deque
from dataclasses import dataclass
from functools import partial

from rich.table import Table
from rich.text import Text

from scalelab.monitoring import queries
from scalelab.monitoring.monitor import by_label
from scalelab.report.wording import amount

BARS = " ▁▂▃▄▅▆▇█"
HISTORY_POINTS = 40
# For the rates, from the best outcome to the worst.
STYLES = ("green", "cyan", "yellow", "red")


@dataclass(frozen=True)
class Snapshot:
    rates: dict[str, float]
    # Which latency, and its value in seconds.
    latency: tuple[str, float | None]
    others: dict[str, str]

    def cells(self) -> dict[str, str]:
        name, latency_s = self.latency
        rates = {outcome: amount(round(rate, 1), "/s") for outcome, rate in self.rates.items()}
        return rates | {name: "-" if latency_s is None else amount(latency_s * 1000, "ms")} | self.others

    def line(self) -> str:
        return " | ".join(f"{name} {text}" for name, text in self.cells().items())


def listed(parts: list[str], otherwise: str = "-") -> str:
    return ", ".join(sorted(parts)) or otherwise


def snapshot(prometheus_port: int) -> Snapshot:
    """Of any service."""
    by = partial(by_label, prometheus_port)
    statuses, shares = by("code", queries.BY_STATUS), by("server", queries.REPLICA_SHARES)
    cpu = [f"{name} {cores:.0%}" for name, cores in by("process", queries.CPU).items()]
    return Snapshot(
        {code: statuses.get(code, 0) for code in ("2xx", "3xx", "4xx", "5xx")},
        ("mean latency", by("", queries.MEAN_LATENCY).get("") if any(statuses.values()) else None),
        {
            "in flight": f"{sum(by('', queries.IN_FLIGHT).values()):.0f}",
            "replicas": listed([f"{name} {share:.0%}" for name, share in shares.items()]),
            "CPU": listed(cpu, "waiting for Prometheus"),
            "memory": listed([f"{name} {size / 1e6:.0f} MB" for name, size in by("process", queries.MEMORY).items()]),
            "calls": listed([f"{name} {rate:.1f}/s" for name, rate in by("process", queries.CALLS).items()]),
        },
    )


class Panel:
    """Draws each snapshot beside the ones before it."""

    def __init__(self) -> None:
        self._past: deque[Snapshot] = deque(maxlen=HISTORY_POINTS)

    def draw(self, now: Snapshot, active_faults: list[str]) -> Table:
        self._past.append(now)
        curves = {name: [one.rates[name] for one in self._past] for name in now.rates}
        tops = dict.fromkeys(curves, max(map(max, curves.values())))
        latency = now.latency[0]
        curves[latency] = [one.latency[1] or 0 for one in self._past]
        tops[latency] = max(curves[latency])
        styles = dict(zip(now.rates, STYLES, strict=False)) | {latency: "blue"}
        grid = Table.grid(padding=(0, 2))
        grid.add_row()
        for name, text in (now.cells() | {"faults": "; ".join(active_faults) or "none"}).items():
            bars = "".join(BARS[round(8 * value / (tops[name] or 1))] for value in curves.get(name, ()))
            grid.add_row(Text(name, "bold"), Text.assemble(f"{text:10}", (bars, styles.get(name, ""))))
        return grid
