import configparser
import json
import os
import re
import subprocess
from pathlib import Path

from driving import SCALELAB, eventually
from scalelab.monitoring.dashboard import dashboard
from scalelab.monitoring.grafana import provision
from scalelab.monitoring.monitor import query
from scalelab.stack import tools
from scalelab_lab.monitoring import queries


def test_each_alert_fires_when_it_should_and_not_before():
    promtool = tools.require("promtool")
    command = [promtool.path, "test", "rules", Path(__file__).with_name("alerts.yml")]
    done = subprocess.run(command, env=os.environ | promtool.env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_grafana_is_provisioned_for_a_local_viewer_with_no_calls_home(tmp_path):
    config = configparser.ConfigParser()
    config.read(provision(tmp_path, 3001, "http://127.0.0.1:9091", dashboard({})))
    assert (config["server"]["http_addr"], config["auth.anonymous"]["org_role"]) == ("127.0.0.1", "Viewer")
    assert set(config["analytics"].values()) == {"false"}
    assert config["security"]["admin_password"] != "admin"
    [source] = json.loads((tmp_path / "provisioning/datasources/scalelab.yml").read_text())["datasources"]
    panels = json.loads(Path(config["dashboards"]["default_home_dashboard_path"]).read_text())["panels"]
    assert {panel["datasource"]["uid"] for panel in panels if panel["type"] != "row"} == {source["uid"]}


def test_watch_keeps_prometheus_on_during_an_experiment(tmp_path):
    (tmp_path / "long.toml").write_text('[load]\npath = "/api/products"\nrate_rps = 20\nduration_s = 100')
    with subprocess.Popen([*SCALELAB, "run", "long.toml", "--watch"], cwd=tmp_path, stdout=subprocess.PIPE) as run:
        try:
            port = int(re.search(rb"Prometheus: http://127.0.0.1:(\d+)", run.stdout.readline())[1])
            assert eventually(lambda: [rate for _, rate in query(port, queries.BY_OUTCOME) if rate > 0], 60)
        finally:
            run.terminate()
