"""The Grafana dashboard: rows that suit any service, after those of the lab's system where that runs."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from scalelab.monitoring import queries

DATA_SOURCE = {"type": "prometheus", "uid": "scalelab"}
GRID_WIDTH, PANEL_HEIGHT = 24, 7


class Panel(NamedTuple):
    title: str
    unit: str
    # Legend to query.
    series: dict[str, str]


GENERAL_ROWS = {
    "Replies": [
        Panel("Replies by class of status", "reqps", {"{{code}}": queries.BY_STATUS}),
        Panel("Mean latency of the last 1,024", "s", {"mean": queries.MEAN_LATENCY}),
        Panel("In flight", "short", {"in flight": queries.IN_FLIGHT}),
        Panel("Replies by replica", "percentunit", {"{{server}}": queries.REPLICA_SHARES}),
    ],
    "Processes": [
        Panel("CPU, in cores", "percentunit", {"{{process}}": queries.CPU}),
        Panel("Memory", "bytes", {"{{process}}": queries.MEMORY}),
        Panel("Calls received", "ops", {"{{process}}": queries.CALLS}),
    ],
}


def dashboard(own_rows: Mapping[str, Sequence[Panel]]) -> dict[str, Any]:
    panels: list[dict[str, Any]] = []
    for index, (title, row) in enumerate({**own_rows, **GENERAL_ROWS}.items()):
        top, width = index * (PANEL_HEIGHT + 1), GRID_WIDTH // len(row)
        place = {"h": 1, "w": GRID_WIDTH, "x": 0, "y": top}
        panels.append({"type": "row", "title": title, "collapsed": False, "panels": [], "gridPos": place})
        panels += [
            _panel(one, {"h": PANEL_HEIGHT, "w": width, "x": n * width, "y": top + 1}) for n, one in enumerate(row)
        ]
    return {
        "uid": "scalelab",
        "title": "scalelab",
        "schemaVersion": 39,
        "editable": False,
        "graphTooltip": 1,
        "refresh": "2s",
        "time": {"from": "now-5m", "to": "now"},
        "templating": {"list": []},
        "annotations": {"list": []},
        "panels": [{"id": number, **panel} for number, panel in enumerate(panels, 1)],
    }


def _panel(panel: Panel, place: dict[str, int]) -> dict[str, Any]:
    return {
        "type": "timeseries",
        "title": panel.title,
        "datasource": DATA_SOURCE,
        "gridPos": place,
        "fieldConfig": {"defaults": {"unit": panel.unit, "min": 0}, "overrides": []},
        "targets": [
            {"refId": chr(ord("A") + n), "expr": query, "legendFormat": legend}
            for n, (legend, query) in enumerate(panel.series.items())
        ],
    }
