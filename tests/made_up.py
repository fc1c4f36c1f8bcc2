"""Result records with chosen values, for testing what judges and shows them."""

from scalelab.results.format import SCHEMA_VERSION, Claim, Machine, Metadata, Operand, Timeline, Trial, Trials


def claim(figure="ok_p95_ms", arm="after", over=None, **bounds):
    return Claim(text="it holds", subject=Operand(arm, figure), over=over and Operand(over, figure), **bounds)


def trials(
    arms,
    claims=(),
    figure="ok_p95_ms",
    title="A title",
    timing="delay",
    machine=None,
    requests=0,
    workload="w1",
    **fields,
):
    """`arms` gives each arm's value by round. None stands for an invalid trial."""
    made = [
        Trial(
            arm=arm,
            round=number,
            seed=number,
            invalid="it broke" if value is None else None,
            figures={} if value is None else {figure: value},
            sample_sizes={figure: requests} if requests else {},
            machine=machine and Machine(*machine),
            histograms={"ok": [20, 5, 0, 1]},
            timeline=Timeline(step_s=0.5, outcomes={"ok": [3, 3]}, answered_p95_ms=[7, None]),
        )
        for arm, values in arms.items()
        for number, value in enumerate(values, 1)
    ]
    described = {arm: {"env.MODE": title} for arm in arms}
    outline = Metadata(
        title=title,
        question=title,
        timing=timing,
        arms=described,
        phases={},
        claims=list(claims),
        workloads=dict.fromkeys(arms, workload),
    )
    usual = {"experiment": "demo", "definition": "d1", "testbed": "here", "tools": {}, "commit": None, "date": "2027"}
    return Trials(metadata=outline, trials=made, **({"schema_version": SCHEMA_VERSION} | usual | fields))
