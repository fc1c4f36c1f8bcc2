from collections import defaultdict
from types import SimpleNamespace

from scalelab.definition.reading import read_experiment
from scalelab.gate import claims


def test_a_ratio_between_arms_is_of_one_sides_figures(project, monkeypatch):
    project.experiment(
        more='[arms.before]\n[arms.after]\n[[claims]]\nclaim = "half"\nmetric = "memory_mb"\nratio_at_most = 0.5'
    )
    experiment, seen = read_experiment(project.root / "experiments/api.toml"), defaultdict(list)
    before, after = (claims.Claims(experiment, arm, seen) for arm in experiment.arms)
    monkeypatch.setattr(claims, "measure", lambda size, *_: SimpleNamespace(values={"memory_mb": size}))
    assert (before.values_in(80, "base"), before.values_in(20, "head")) == ({}, {})
    assert after.values_in(20, "base") == after.values_in(5, "head") == {"claim: half": 0.25}
