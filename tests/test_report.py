import html
import json
import os
import re
import shutil
import subprocess

import pytest

from driving import ROOT, commit_all, scalelab
from made_up import claim, trials
from scalelab.analysis.verdicts import summarise
from scalelab.definition.locating import files_in
from scalelab.report.findings import Finding, Findings
from scalelab.results.runs import new_run_folder
from scalelab.results.snapshots import Snapshots
from scalelab_lab.plugin import LAB

MARKUP = '<script>alert(1)</script> "><img src=x> [bold]{{ 7 * 7 }}'
# Loads the report in a frame of a given width, and writes down what the browser made of it.
PROBE = """<iframe src="report.html" width="%d" height="800"></iframe><script>
onload = () => {
  const page = frames[0].document, box = (one) => one.getBoundingClientRect();
  document.body.textContent = JSON.stringify({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    background: frames[0].getComputedStyle(page.body).backgroundColor,
    charts: [...page.querySelectorAll(".plot > svg")].filter((one) => box(one).width > 150).length,
    shapes: [...page.querySelectorAll(".plot path")].filter((one) => box(one).width > 20).length,
    deadLinks: [...page.links].filter((link) => !page.getElementById(link.hash.slice(1))).length,
  });
};
</script>"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    output = tmp_path_factory.mktemp("report") / "report.html"
    assert scalelab("report", "--output", output, cwd=ROOT).returncode == 0
    return output


def test_the_report_has_every_experiment_and_needs_nothing_else(report):
    page = report.read_text()
    assert all(f"scalelab run {name}<" in page for name in files_in(LAB.experiments))
    assert not re.search(r'<script|<link|src=|url\(|href="[^#]', page)
    assert all(text in page for text in ("Replies by replica", "Reads by Redis shard", "kill api-2 at 1 s"))


def test_users_text_stays_text_and_history_comes_from_git(tmp_path):
    for value in (111, 222):
        run = trials({"before": [900] * 3, "after": [value] * 3}, [claim(at_most=500)], title=MARKUP)
        results = tmp_path / "results"
        Snapshots(results, "here", "demo").save(
            run, summarise(run), new_run_folder(results), reviewable=True, record=True
        )
        commit_all(tmp_path)
    assert scalelab("report", cwd=tmp_path).returncode == 0
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "<img" not in page
    assert MARKUP in html.unescape(page)
    assert re.findall(r"<b>(\d+) ms</b>", page) == ["111", "222"]


def test_users_text_stays_text_in_markdown_and_on_the_terminal(capsys):
    findings = Findings("Done", [Finding(benchmark="a|b", figure=MARKUP, verdict="refuted", note="one\ntwo")])
    [row] = [line for line in findings.markdown().splitlines() if "refuted" in line]
    assert len(re.findall(r"(?<!\\)\|", row)) == 9
    assert not re.search(r"(?<!\\)<", row)
    findings.print()
    assert "[bold]" in capsys.readouterr().out


@pytest.mark.browser
@pytest.mark.parametrize(("width", "dark"), [(360, True), (1200, False)])
def test_in_a_browser_it_fits_the_screen_and_draws_its_charts(report, tmp_path, width, dark):
    chromium = shutil.which("chromium")
    assert chromium, "Install Chromium to run this test."
    probe = report.with_name("probe.html")
    probe.write_text(PROBE % width)
    quiet = ["background-networking", "component-update", "sync", "quic", "gpu"]
    options = ["--headless", "--no-first-run", "--allow-file-access-from-files", f"--user-data-dir={tmp_path}"]
    options += [f"--disable-{name}" for name in quiet] + ["--no-sandbox"] * (os.geteuid() == 0)
    options += [f"--blink-settings=preferredColorScheme={int(not dark)}", "--dump-dom"]
    dom = subprocess.run([chromium, *options, probe.as_uri()], capture_output=True, text=True, timeout=120, check=True)
    seen = json.loads(re.search(r"<body>(.*)</body>", dom.stdout, re.DOTALL)[1])
    assert (seen["overflow"], seen["deadLinks"]) == (0, 0)
    assert seen["charts"] == report.read_text().count('class="plot"')
    assert seen["shapes"] >= seen["charts"]
    assert (int(re.search(r"\d+", seen["background"])[0]) < 60) == dark
