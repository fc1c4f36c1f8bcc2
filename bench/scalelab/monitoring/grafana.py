"""Grafana, where it is installed: on loopback, for an anonymous viewer, and with no calls home."""

import configparser
import json
import secrets
import shutil
from pathlib import Path
from typing import Any

from scalelab.hosts.process import Launch
from scalelab.monitoring.dashboard import DATA_SOURCE


def launch_grafana(folder: Path, port: int, prometheus_url: str, dashboard: dict[str, Any]) -> Launch | None:
    program = shutil.which("grafana")
    if program is None:
        return None
    home = Path(program).resolve().parent.parent
    homes = (home / "share/grafana", home, Path("/usr/share/grafana"))
    home = next((one for one in homes if (one / "conf/defaults.ini").exists()), homes[0])
    config = provision(folder, port, prometheus_url, dashboard)
    return Launch("grafana", [program, "server", "--homepath", home, "--config", config])


def provision(folder: Path, port: int, prometheus_url: str, dashboard: dict[str, Any]) -> Path:
    """Write Grafana's files, and return its configuration file."""
    dashboard_file = folder / "dashboards/scalelab.json"
    source = {"name": "Prometheus", **DATA_SOURCE, "access": "proxy", "url": prometheus_url, "isDefault": True}
    # JSON is YAML too.
    files = {
        dashboard_file: json.dumps(dashboard),
        folder / "provisioning/datasources/scalelab.yml": json.dumps(
            {"apiVersion": 1, "datasources": [{**source, "jsonData": {"timeInterval": "1s"}}]}
        ),
        folder / "provisioning/dashboards/scalelab.yml": json.dumps(
            {"apiVersion": 1, "providers": [{"name": "scalelab", "options": {"path": str(dashboard_file.parent)}}]}
        ),
    }
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    config = configparser.ConfigParser(interpolation=None)
    config.read_dict(
        {
            "server": {"http_addr": "127.0.0.1", "http_port": port},
            "paths": {name: folder / name for name in ("data", "logs", "plugins", "provisioning")},
            "log": {"mode": "console", "level": "warn"},
            "auth": {"disable_login_form": "true"},
            "auth.basic": {"enabled": "false"},
            "auth.anonymous": {"enabled": "true", "org_role": "Viewer"},
            "security": {"admin_password": secrets.token_hex(16), "disable_gravatar": "true"},
            "analytics": dict.fromkeys(
                ("enabled", "reporting_enabled", "check_for_updates", "check_for_plugin_updates"), "false"
            ),
            "plugins": {"preinstall_disabled": "true", "public_key_retrieval_disabled": "true"},
            "news": {"news_feed_enabled": "false"},
            "snapshots": {"external_enabled": "false"},
            "dashboards": {"default_home_dashboard_path": dashboard_file, "min_refresh_interval": "1s"},
        }
    )
    with (folder / "grafana.ini").open("w") as file:
        config.write(file)
    return folder / "grafana.ini"
