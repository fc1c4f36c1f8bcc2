"""`scalelab run --profile`."""

from pathlib import Path

from scalelab.definition.experiment import Experiment
from scalelab.errors import BadInput, printable
from scalelab.report.causes import causes_in
from scalelab.report.page import profile_page
from scalelab.results.files import write_atomically
from scalelab.run.rounds import Runner


def check_can_profile(experiment: Experiment) -> None:
    if len(experiment.arms) < 2 or experiment.arms[0].url:
        raise BadInput(f"{experiment.name}: --profile compares two arms, of a service that scalelab starts itself.")


def profile(runner: Runner, folder: Path) -> None:
    """The first arm and the last. Either may be the slower, so it shows what each has more of."""
    first, *_, last = runner.experiment.arms
    forward, backward = runner.explain(first, last)
    explanations = {
        f"More in {last.name} than in {first.name}": forward,
        f"More in {first.name} than in {last.name}": backward,
    }
    lines = []
    for title, explanation in explanations.items():
        lines += [f"{title}:", *([f"  {cause}" for cause in causes_in(explanation)] or ["  nothing stood out"])]
    path = folder / f"{runner.experiment.name}-profile.html"
    write_atomically(path, profile_page(explanations).encode())
    print(printable("\n".join(["", *lines, *(f"{note}." for note in forward.notes), f"Flame graphs: {path}"])))
