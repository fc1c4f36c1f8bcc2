"""Compute a figure from a trial's evidence. Where there is nothing to compute it from, it is None and not zero."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import SupportsFloat

import msgspec
import numpy as np

from scalelab.analysis.evidence import Evidence
from scalelab.analysis.flows import of_whole_flows
from scalelab.analysis.history import OK, Counter, Integers, Mask, Window, inside
from scalelab.definition.faults import SYSTEM_ROLES
from scalelab.definition.metrics import OUTCOMES, PERCENTILES, TIMED, Figure, Metric, metric_of
from scalelab.errors import WrongReply
from scalelab.plugin import lab

# Queries belong to different bursts when there is a pause this long between them.
PAUSE_S = 0.5
# What a service says to a session that it does not know.
LOST_SESSION_STATUSES = (301, 302, 303, 307, 401, 403, 404)


class Unknown(Exception):
    """A counter that a figure needs could not be read."""


@dataclass(frozen=True)
class Measured:
    """By figure: its value, or else why it has none, and the number of requests behind a share or a percentile."""

    values: dict[str, float]
    missing: dict[str, str]
    sample_sizes: dict[str, int]


@dataclass(frozen=True)
class View:
    """The evidence, narrowed as one figure asks."""

    evidence: Evidence
    figure: Figure
    window: Window

    @cached_property
    def of_kind(self) -> Mask:
        history, wanted = self.evidence.history, self.figure.request
        if wanted is None:
            return np.ones(len(history.kind), dtype=bool)
        kinds = self.evidence.derived(_kinds_by_name)[wanted]
        of_kind: Mask = history.kind == kinds[0] if len(kinds) == 1 else np.isin(history.kind, kinds)
        return of_kind

    @cached_property
    def due(self) -> Mask:
        history = self.evidence.history
        is_whole = self.window == (0, self.evidence.load.measured_s)
        return self.of_kind & (self.evidence.derived(_measured) if is_whole else inside(history.due_s, self.window))

    @cached_property
    def completed(self) -> Mask:
        return self.of_kind & inside(self.evidence.history.done_s, self.window)

    def per_second(self, amount: float) -> float:
        return amount / (self.window[1] - self.window[0])

    def per_request(self, amount: float) -> float | None:
        return ratio(amount, self.completed.sum())

    def counters(self, family: str) -> dict[str, Counter]:
        if not (counters := self.evidence.counters_of(family)):
            raise Unknown(self.evidence.missing.get(family, "it was not counted"))
        return counters

    def counted(self, family: str) -> list[float]:
        return [counter.within(self.window) for counter in self.counters(family).values()]

    def cpu_s(self, *roles: str) -> float:
        """Of the processes with these roles, or of all."""
        return sum(
            one.within(self.window) for role, one in self.counters("cpu_s").items() if role in roles or not roles
        )

    def timed(self, group: str) -> Mask:
        history = self.evidence.history
        return self.due & history.ended(group) & ~np.isnan(history.done_s)

    def replies_by_replica(self) -> Integers:
        replicas = self.evidence.history.replica[self.due]
        return np.bincount(replicas, minlength=self.evidence.replicas + 1)[1:]


def _kinds_by_name(evidence: Evidence) -> dict[str, list[int]]:
    """`request` stands for all the single requests that have no name."""
    load = evidence.load
    unnamed = [kind for kind, one in enumerate(load.single_requests) if one.name == "request"]
    flows = {name: list(kinds) for name, kinds in load.flow_kinds.items()}
    return {"request": unnamed} | {name: [kind] for kind, name in enumerate(load.names)} | flows


def _measured(evidence: Evidence) -> Mask:
    return evidence.history.measured(evidence.load.measured_s)


def view_of(evidence: Evidence, figure: Figure, phases: dict[str, Window]) -> View:
    if figure.request in evidence.load.flow_kinds:
        evidence = evidence.derived(of_whole_flows)
    return View(evidence, figure, phases[figure.phase] if figure.phase else (0, evidence.load.measured_s))


def measure(evidence: Evidence, figures: Iterable[Figure], phases: dict[str, Window]) -> Measured:
    measured = Measured({}, {}, {})
    for figure in figures:
        view, metric = view_of(evidence, figure, phases), metric_of(figure.metric, evidence.declared)
        try:
            value = _measure_of(metric)(view)
        except Unknown as reason:
            measured.missing[figure.key] = str(reason)
        except msgspec.DecodeError as error:
            raise WrongReply(
                f"{figure.metric} cannot be checked: a body is not of the form that it reads", str(error)
            ) from None
        else:
            if value is not None:
                measured.values[figure.key] = float(value)
            if value is not None and (metric.is_outcome_share or metric.quantile):
                behind = view.timed(metric.name.partition("_")[0]) if metric.quantile else view.due
                measured.sample_sizes[figure.key] = int(behind.sum())
    return measured


def _measure_of(metric: Metric) -> Callable[[View], float | None]:
    if metric.source == "own":
        return partial(_own, metric)
    if metric.source == "calls":
        return partial(_calls_per_request, metric)
    return MEASURES.get(metric.name) or lab().checkers().MEASURES[metric.name]


def _calls_per_request(metric: Metric, view: View) -> float | None:
    """A worker may make a request's call long after its reply. So, but for a phase, all count, from idle to idle."""
    whole = view if view.figure.phase else View(view.evidence, view.figure, (-np.inf, np.inf))
    return whole.per_request(sum(whole.counted(metric.name)))


def _own(metric: Metric, view: View) -> float | None:
    """It was read before the warm-up and after the load, so every request counts."""
    evidence = view.evidence
    if metric.name not in evidence.final_state:
        raise Unknown(evidence.missing.get(metric.name, "it was not read in this run"))
    value: float = evidence.final_state[metric.name]
    return ratio(value, (~np.isnan(evidence.history.sent_s)).sum()) if metric.unit == "per request" else value


def cpu_share(evidence: Evidence) -> float:
    """The most that CPU time can make up of a request's latency: its own, and that of the others that it meets."""
    view = View(evidence, Figure("stack_cpu_us_per_request"), (0, evidence.load.measured_s))
    latency_ms = _latency_ms("answered", 0.5, view)
    if not evidence.counters_of("cpu_s") or not latency_ms:
        return 1
    own_ms = view.per_request(view.cpu_s() * 1000) or 0
    return min(1, own_ms / latency_ms + view.per_second(view.cpu_s()))


def ratio(part: SupportsFloat, whole: SupportsFloat) -> float | None:
    return float(part) / float(whole) if whole else None


def _share(group: str, view: View) -> float | None:
    return ratio((view.due & view.evidence.history.ended(group)).sum(), view.due.sum())


def _goodput_rps(view: View) -> float:
    """The pauses before a step are taken off its time, since they would put the last flows' steps past the end."""
    history = view.evidence.history
    paused_s = history.paused_s
    if paused_s is None:
        by_kind = [np.cumsum([0, *flow.pauses_s[:-1]]) for flow in view.evidence.load.all_flows]
        paused_s = np.concatenate(by_kind)[history.kind] if view.evidence.load.flows else np.zeros(1)
    return view.per_second(
        int((view.of_kind & inside(history.done_s - paused_s, view.window) & history.ended("ok")).sum())
    )


def _latency_ms(group: str, quantile: float, view: View) -> float | None:
    latencies_ms = view.evidence.history.latency_ms(view.timed(group))
    return float(np.quantile(latencies_ms, quantile, method="inverted_cdf")) if len(latencies_ms) else None


def _reply_bytes(view: View) -> float | None:
    if (size := view.evidence.history.size) is None:
        raise Unknown("this run did not record it")
    return ratio(size[view.timed("ok")].sum(), view.timed("ok").sum())


def _recovery_s(view: View) -> float | None:
    history = view.evidence.history
    bad_s = history.due_s[view.due & (history.outcome != OK)]
    return float(bad_s.max(initial=view.window[0])) - view.window[0] if view.due.any() else None


def _replica_share(view: View) -> float | None:
    replies = view.replies_by_replica()
    return ratio(replies[(view.figure.replica or 1) - 1], replies.sum())


def _moved_keys_share(view: View) -> float | None:
    history = view.evidence.history
    answered = view.due & (history.replica > 0)
    keys, replicas = history.key[answered], history.replica[answered]
    _, first, seen = np.unique(keys, return_index=True, return_counts=True)
    _, from_end = np.unique(keys[::-1], return_index=True)
    return ratio((replicas[first] != replicas[::-1][from_end]).sum(), (seen > 1).sum())


def _lost_sessions_share(view: View) -> float | None:
    history = view.evidence.history
    used = view.due & (history.session >= 0)
    lost = used & np.isin(history.status, LOST_SESSION_STATUSES) & ~history.ended("answered")
    return ratio(len(np.unique(history.session[lost])), len(np.unique(history.session[used])))


def _per_burst(counter: Counter, window: Window) -> float | None:
    """Bursts that begin in the window count whole. One that the load's end may have cut short is left out."""
    steps = np.diff(counter.total)
    busy_s, counts = np.array(counter.at_s[1:])[steps > 0], steps[steps > 0]
    if not len(busy_s):
        return None
    starts = np.flatnonzero(np.diff(busy_s, prepend=-np.inf) > PAUSE_S)
    sizes = np.add.reduceat(counts, starts)[inside(busy_s[starts], (window[0], window[1] - PAUSE_S))]
    return float(sizes.mean()) if len(sizes) else None


def peak_per_s(counter: Counter, window: Window) -> float:
    starts_s = np.arange(window[0], max(window[0], window[1] - 1) + 1e-9, 0.05)
    return float((counter.at(np.minimum(starts_s + 1, window[1])) - counter.at(starts_s)).max())


def _cpu_us(roles: tuple[str, ...], view: View) -> float | None:
    return view.per_request(view.cpu_s(*roles) * 1e6)


def _memory_mb(view: View) -> float:
    """The peak so far. The first reading after the window is the first to cover all of it."""
    peak = view.counters("peak_memory_bytes")["system"]
    return peak.total[min(int(np.searchsorted(peak.at_s, view.window[1])), len(peak.total) - 1)] / 1e6


MEASURES: dict[str, Callable[[View], float | None]] = {
    "goodput_rps": _goodput_rps,
    "requests": lambda view: int(view.due.sum()),
    **{f"{group}_share": partial(_share, group) for group in (*OUTCOMES, "answered")},
    **{f"{group}_{at}_ms": partial(_latency_ms, group, q) for group in TIMED for at, q in PERCENTILES.items()},
    "reply_bytes": _reply_bytes,
    "recovery_s": _recovery_s,
    "cpu_us_per_request": partial(_cpu_us, SYSTEM_ROLES),
    "service_cpu_us_per_request": partial(_cpu_us, ("replica", "worker")),
    "stack_cpu_us_per_request": partial(_cpu_us, ()),
    "memory_mb": _memory_mb,
    "replica_share": _replica_share,
    "replica_share_spread": lambda view: ratio(int(np.ptp(view.replies_by_replica())), view.replies_by_replica().sum()),
    "moved_keys_share": _moved_keys_share,
    "lost_sessions_share": _lost_sessions_share,
    "db_queries_per_request": lambda view: view.per_request(sum(view.counted("queries"))),
    "db_queries_per_burst": lambda view: _per_burst(view.counters("queries")["postgres"], view.window),
    "db_queries_peak_per_s": lambda view: peak_per_s(view.counters("queries")["postgres"], view.window),
    "shard_reads_per_request": lambda view: view.per_request(sum(view.counted("reads"))),
    "hottest_shard_share": lambda view: ratio(max(view.counted("reads"), default=0), sum(view.counted("reads"))),
    "hottest_shard_reads_per_request": lambda view: view.per_request(max(view.counted("reads"), default=0)),
}
