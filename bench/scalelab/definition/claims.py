"""Claims as they are written in an experiment file, and how they become the plain bounds that results hold."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated

from msgspec import Meta

from scalelab.definition.conversion import Record, check_name
from scalelab.definition.metrics import Figure, Metric, metric_of
from scalelab.errors import BadInput, printable
from scalelab.results.format import Claim, Operand

MIN_ANSWERED_SHARE = 0.99


class WrittenFigure(Record, frozen=True, kw_only=True):
    metric: str
    phase: str | None = None
    request: str | None = None
    replica: Annotated[int, Meta(ge=1)] | None = None

    @property
    def figure(self) -> Figure:
        return Figure(self.metric, self.phase, self.request, self.replica)


class WrittenClaim(WrittenFigure, frozen=True, kw_only=True):
    claim: str = ""
    arm: str | None = None
    at_least: float | None = None
    at_most: float | None = None
    over: str | None = None
    over_phase: str | None = None
    ratio_at_least: float | None = None
    ratio_at_most: float | None = None
    theory: float | None = None
    within_percent: Annotated[float, Meta(gt=0, le=100)] | None = None
    every_trial: bool = False
    timing: bool = False

    @property
    def is_ratio(self) -> bool:
        return self.ratio_at_least is not None or self.ratio_at_most is not None

    @property
    def over_figure(self) -> Figure:
        return self.figure._replace(phase=self.over_phase or self.phase)


def resolve_claim(written: WrittenClaim, arms: Sequence[str], declared: Mapping[str, Metric], where: str) -> Claim:
    arm = written.arm or (arms[0] if len(arms) == 1 else "after")
    if written.arm is None and arm not in arms:
        raise BadInput(f"{where}: `arm` is missing, and there is no arm `after`. Known: {', '.join(arms)}.")
    check_name(arm, arms, "arm", f"{where}.arm")
    subject, over = Operand(arm, written.figure.key), None
    low, high = written.at_least, written.at_most
    if written.is_ratio:
        if low is not None or high is not None:
            raise BadInput(f"{where}: a claim bounds a figure or a ratio, not both. Write two claims.")
        low, high = written.ratio_at_least, written.ratio_at_most
        over = Operand(written.over or (arm if written.over_phase else "before"), written.over_figure.key)
        check_name(over.arm, arms, "arm", f"{where}.over")
        if over == subject:
            raise BadInput(f"{where}: this ratio divides `{arm}` by itself. Name the other arm in `over`.")
    elif written.over or written.over_phase:
        raise BadInput(f"{where}: `over` needs `ratio_at_least` or `ratio_at_most`.")
    if metric_of(written.metric, declared).unit == "share" and not written.is_ratio:
        for key, value in (("at_least", low), ("at_most", high), ("theory", written.theory)):
            if value is not None and not 0 <= value <= 1:
                raise BadInput(f"{where}.{key}: shares run from 0 to 1. For {value:g}%, write {value / 100:g}.")
    if written.within_percent is not None:
        if written.theory is None or low is not None or high is not None:
            raise BadInput(f"{where}: `within_percent` needs `theory`, and takes the place of other bounds.")
        low, high = (round(written.theory * (1 + sign * written.within_percent / 100), 9) for sign in (-1, 1))
    if low is None and high is None:
        raise BadInput(f"{where}: no bound. Give at_least, at_most, ratio_at_least, ratio_at_most or within_percent.")
    if (-math.inf if low is None else low) > (math.inf if high is None else high):
        raise BadInput(f"{where}: the lower bound is above the upper one.")
    bounds = " and ".join(f"at {word} {at:.12g}" for word, at in (("least", low), ("most", high)) if at is not None)
    return Claim(
        text=printable(" ".join(written.claim.split())) or f"{subject}{f' over {over}' if over else ''} is {bounds}",
        subject=subject,
        over=over,
        at_least=low,
        at_most=high,
        theory=written.theory,
        every_trial=written.every_trial,
        timing=written.timing or metric_of(written.metric, declared).kind != "count",
    )


def share_guards(
    claims: Iterable[tuple[WrittenClaim, Claim]], declared: Mapping[str, Metric]
) -> Iterator[WrittenClaim]:
    """Refusing is fast and cheap. So an arm that is claimed to be either must answer, unless the file says how much."""
    claims = list(claims)
    bounded = {
        (claim.subject.arm, written.phase, written.request)
        for written, claim in claims
        if written.metric in ("ok_share", "answered_share", "degraded_share", "goodput_rps")
        and claim.at_least is not None
    }
    for written, claim in claims:
        group = written.metric.partition("_")[0]
        if metric_of(written.metric, declared).unit not in ("ms", "us") or group in ("rejected", "failed"):
            continue
        fast = [(claim.subject.arm, written.phase)] if claim.at_most is not None else []
        fast += [(claim.over.arm, written.over_figure.phase)] if claim.over and claim.at_least is not None else []
        for arm, phase in fast:
            if bounded.isdisjoint([(arm, phase, written.request), (arm, None, written.request)]):
                bounded.add((arm, phase, written.request))
                outcome = "answered" if group in ("answered", "degraded") else "ok"
                which = f"`{written.request}` requests" if written.request else "requests"
                when = f" in phase {phase}" if phase else ""
                yield WrittenClaim(
                    claim=f"{arm}: at least 99% of the measured {which} were {outcome}{when}",
                    metric=f"{outcome}_share",
                    arm=arm,
                    phase=phase,
                    request=written.request,
                    at_least=MIN_ANSWERED_SHARE,
                    timing=True,
                )
