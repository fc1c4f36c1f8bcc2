import subprocess
import sys

from driving import ROOT

APPLY_EACH = """
import sys
from pathlib import Path
from scripts.catalogue.__main__ import planned
from scripts.catalogue.running import make_repository

runs = list(planned())
for place, (application, case, number) in enumerate(runs):
    if number == 1:
        make_repository(Path(sys.argv[1], str(place)), application, case, {"OVERALL_STEPS": 1, "REQUEST_STEPS": 1})
print(len(runs), sum(run.case.is_innocent for run in runs))
"""


def test_each_change_of_the_catalogue_still_applies_to_its_example(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", APPLY_EACH, tmp_path], cwd=ROOT, capture_output=True, text=True, check=False
    )
    assert done.stdout.split() == ["96", "40"], done.stderr
    for path in tmp_path.glob("*/library/*.py"):
        compile(path.read_text(), path, "exec")
