"""The lab at a glance, from Prometheus: a panel on a terminal, and plain lines elsewhere."""

from collections import deque
from dataclasses import dataclass

from rich.table import Table
from rich.text import Text

from scalelab.monitoring import queries
from scalelab.monitoring.monitor import query
from scalelab.report.wording import amount

BREAKER_STATES = ("closed", "half-open", "open")
OUTCOMES = ("ok", "degraded", "rejected", "failed")
BARS = " ▁▂▃▄▅▆▇█"
HISTORY_POINTS = 40


@dataclass(frozen=True)
class Glance:
    rates: dict[str, float]
    p95_ms: float | None
    others: dict[str, str]

    def cells(self) -> dict[str, str]:
        p95 = "-" if self.p95_ms is None else amount(self.p95_ms, "ms")
        return {name: amount(round(rate, 1), "/s") for name, rate in self.rates.items()} | {"p95": p95} | self.others

    def line(self) -> str:
        return " | ".join(f"{name} {text}" for name, text in self.cells().items())


def glance(port: int) -> Glance:
    def by(label: str, expression: str) -> dict[str, float]:
        return {labels.get(label, ""): value for labels, value in query(port, expression)}

    def listed(parts: list[str], otherwise: str = "-") -> str:
        return ", ".join(sorted(parts)) or otherwise

    rates = dict.fromkeys(OUTCOMES, 0.0) | by("outcome", queries.BY_OUTCOME)
    rates["failed"] += sum(by("", queries.UNREACHED).values())
    p95_s, shares = by("", queries.P95).get(""), by("replica", queries.REPLICA_SHARES)
    breakers = [f"{name} {BREAKER_STATES[int(at)]}" for name, at in by("dependency", queries.BREAKERS).items() if at]
    replicas = by("replica", queries.REPLICAS_UP)
    return Glance(
        rates,
        None if p95_s is None else p95_s * 1000,
        {
            "in flight": f"{sum(by('', queries.IN_FLIGHT).values()):.0f}",
            "cache hits": listed([f"{tier} {hits:.0%}" for tier, hits in by("tier", queries.CACHE_HITS).items()]),
            "breakers": listed(breakers, "closed"),
            "replicas": listed(
                [f"{name} {f'{shares.get(name, 0):.0%}' if up else 'down'}" for name, up in replicas.items()],
                "waiting for Prometheus",
            ),
            "alerts": listed(list(by("alertname", 'ALERTS{alertstate="firing"}')), "none"),
        },
    )


class Panel:
    """Draws each glance beside the ones before it."""

    def __init__(self) -> None:
        self._past: deque[Glance] = deque(maxlen=HISTORY_POINTS)

    def draw(self, now: Glance, troubles: list[str]) -> Table:
        self._past.append(now)
        curves = {name: [one.rates[name] for one in self._past] for name in OUTCOMES}
        tops = dict.fromkeys(OUTCOMES, max(map(max, curves.values())))
        curves["p95"] = [one.p95_ms or 0 for one in self._past]
        tops["p95"] = max(curves["p95"])
        styles = {"ok": "green", "degraded": "cyan", "rejected": "yellow", "failed": "red", "p95": "blue"}
        grid = Table.grid(padding=(0, 2))
        grid.add_row()
        for name, text in (now.cells() | {"faults": "; ".join(troubles) or "none"}).items():
            bars = "".join(BARS[round(8 * value / (tops[name] or 1))] for value in curves.get(name, ()))
            grid.add_row(Text(name, "bold"), Text.assemble(f"{text:10}", (bars, styles.get(name, ""))))
        return grid
