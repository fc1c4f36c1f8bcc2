"""Prometheus, and Grafana where it is installed. They outlive any one stack, so the graphs do too."""

import json
import math
import time
from functools import partial
from pathlib import Path
from typing import Self
from urllib.parse import urlencode

from scalelab import loopback
from scalelab.definition.faults import replica
from scalelab.hosts.ports import Ports
from scalelab.hosts.process import Launch, Process, wait_ready
from scalelab.hosts.workspace import Workspace
from scalelab.monitoring.dashboard import dashboard
from scalelab.monitoring.grafana import launch_grafana
from scalelab.plugin import Monitoring
from scalelab.results.files import write_atomically
from scalelab.stack import tools


def query(port: int, expression: str) -> list[tuple[dict[str, str], float]]:
    """The labels and value of each series that has one now."""
    reply = loopback.request(port, f"/api/v1/query?{urlencode({'query': expression})}", timeout_s=2)
    if reply.status != 200:
        raise ConnectionError(f"Prometheus answered {reply.status}: {reply.body[:200]!r}")
    series = [(one["metric"], float(one["value"][1])) for one in json.loads(reply.body)["data"]["result"]]
    return [(labels, value) for labels, value in series if math.isfinite(value)]


def by_label(port: int, label: str, expression: str) -> dict[str, float]:
    return {labels.get(label, ""): value for labels, value in query(port, expression)}


class Monitor:
    def __init__(self, workspace: Workspace, logs: Path) -> None:
        self._workspace, self._logs = workspace, logs
        self._ports = Ports()
        self._folder = workspace.new_folder()
        self._replicas = -1
        self.processes: list[Process] = []
        self.addresses: dict[str, str] = {}

    def __enter__(self) -> Self:
        # HAProxy serves its own metrics on this port, and passes on each replica's.
        self.metrics_port, self.port = self._ports.reserve(), self._ports.reserve()
        self.exporter_port = self._ports.reserve()
        return self

    def __exit__(self, *_: object) -> None:
        self._workspace.end(self.processes)
        self._ports.close()

    def start(self, own: Monitoring | None, replicas: int) -> None:
        """`own` is what the lab's system adds. Only its replicas are asked for metrics."""
        self._own = own
        self.set_replicas(replicas)
        url, grafana_port = f"http://127.0.0.1:{self.port}", self._ports.reserve()
        self.processes.append(self._workspace.start(self._launch_prometheus(), self._logs))
        self.addresses["Prometheus"] = url
        if grafana := launch_grafana(self._folder / "grafana", grafana_port, url, dashboard(own.ROWS if own else {})):
            self.processes.append(self._workspace.start(grafana, self._logs))
            self.addresses["Grafana"] = f"http://127.0.0.1:{grafana_port}"

    def set_replicas(self, count: int) -> None:
        if count != self._replicas:
            self._replicas = count
            names = [replica(number).name for number in range(1, count + 1) if self._own]
            targets = [
                {"targets": [self._scraped], "labels": {"replica": name, "instance": name, "__param_replica": name}}
                for name in names
            ]
            write_atomically(self._folder / "replicas.json", json.dumps(targets).encode())

    def wait_until_scraping(self) -> None:
        """Prometheus takes some seconds to act on its first list of targets."""
        wait_ready(self.processes[:1])
        give_up_at = time.monotonic() + 30
        while not query(self.port, "up") and time.monotonic() < give_up_at:
            time.sleep(0.2)

    @property
    def _scraped(self) -> str:
        return f"127.0.0.1:{self.metrics_port}"

    def _launch_prometheus(self) -> Launch:
        tool, folder = tools.require("prometheus"), self._folder
        (folder / "rules.yml").write_text(self._own.RULES.read_text() if self._own else "groups: []")
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["rules.yml"],
            "scrape_configs": [
                {"job_name": "replicas", "file_sd_configs": [{"files": ["replicas.json"], "refresh_interval": "5s"}]},
                {"job_name": "haproxy", "params": {"no-maint": [""]}, "static_configs": [{"targets": [self._scraped]}]},
                {"job_name": "processes", "static_configs": [{"targets": [f"127.0.0.1:{self.exporter_port}"]}]},
            ],
        }
        # JSON is YAML too.
        (folder / "prometheus.yml").write_text(json.dumps(config))
        options = [
            f"--config.file={folder}/prometheus.yml",
            f"--storage.tsdb.path={folder}/data",
            "--storage.tsdb.retention.size=500MB",
            f"--web.listen-address=127.0.0.1:{self.port}",
            "--log.level=warn",
        ]
        # Debian's build keeps its web pages outside the program.
        if tool.unpacked_in and (pages := tool.unpacked_in / "usr/share/prometheus/web").exists():
            options.append(f"--web.local-assets={pages}")
        ready = partial(loopback.require_ok, self.port, "/-/ready")
        return Launch("prometheus", [tool.path, *options], tool.env, ready=ready)
