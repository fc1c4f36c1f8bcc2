"""An experiment in one line: its first claim's figure, before and after."""

import re
from dataclasses import dataclass

from scalelab.analysis.verdicts import verdict_of
from scalelab.report.wording import amount
from scalelab.results.format import Summary, Trials

WORDS = {"db": "database", "rps": "", "ms": "", "us": "", "mb": "", "s": "", "cpu": "CPU time"}


@dataclass(frozen=True)
class Headline:
    figure: str
    before_arm: str
    after_arm: str
    before: str
    after: str
    verdict: str

    @property
    def label(self) -> str:
        """The figure's key in words."""
        metric, *narrowings = re.split(r"(?=[@/#])", self.figure)
        metric = re.sub(r"^(ok|answered)_(p\d+)", r"\2", metric.replace("_per_s", "_per_second"))
        words = " ".join(filter(None, (WORDS.get(word, word) for word in metric.split("_"))))
        return words + (f" ({', '.join(part[1:] for part in narrowings)})" if narrowings else "")


def headline_of(trials: Trials, summary: Summary) -> Headline:
    arms, claims = list(summary.arms), trials.metadata.claims
    keys = list(summary.arms[arms[-1]]) or ["ok_share"]
    figure = claims[0].subject.figure if claims else "ok_p95_ms" if "ok_p95_ms" in keys else keys[-1]
    named = [operand.arm for operand in (claims[0].subject, claims[0].over) if operand] if claims else []
    after_arm = next((arm for arm in named if arm != arms[0]), arms[-1])
    before, after = (
        amount(summary.arms[arm][figure].value, trials.metadata.metric(figure).unit)
        if figure in summary.arms[arm]
        else "-"
        for arm in (arms[0], after_arm)
    )
    verdict = verdict_of(trials, summary)
    return Headline(figure, arms[0], after_arm, before if len(arms) > 1 else "-", after, verdict)
