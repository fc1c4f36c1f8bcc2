"""What the gate tells its reader: what got worse, by how much and why, and then each figure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated

from msgspec import Meta

from scalelab import git
from scalelab.analysis.equal_speed import TWIN, is_needless
from scalelab.analysis.rule import Change
from scalelab.analysis.statistics import requests_to_show
from scalelab.errors import VERDICTS, worst
from scalelab.gate.accepted import ACCEPTED, Acceptance
from scalelab.gate.releases import Release
from scalelab.gate.revisions import Checkout
from scalelab.gate.runner import BenchmarkState
from scalelab.report.causes import Cause, causes_in
from scalelab.report.changes import finding_of
from scalelab.report.findings import Finding, Findings
from scalelab.report.progress import minutes
from scalelab.report.wording import amount, failure_in_words, metric_in_words, number
from scalelab.results.format import SCHEMA_VERSION

# How many requests, figures or files one sentence names.
NAMED = 3
MAX_UNJUDGED_NAMED = 12


@dataclass(frozen=True, kw_only=True)
class GateFindings(Findings):
    """What `scalelab gate --format json` prints."""

    schema_version: int = SCHEMA_VERSION
    verdict: Annotated[str, Meta(extra_json_schema={"enum": VERDICTS})]
    base: str
    # With a + if the working tree differs from that commit.
    head: str
    release: str | None = None
    accepted: list[Acceptance] = field(default_factory=list)
    # Those with a figure of their own that regressed, the worst first.
    requests: list[str] = field(default_factory=list)
    causes: list[Cause] = field(default_factory=list)
    # Until the verdict, without the builds.
    measuring_s: float = 0


def findings_of(
    states: Sequence[BenchmarkState], checkout: Checkout, spent_s: float, release: Release | None = None
) -> GateFindings:
    findings = sorted((one for state in states for one in _rows(state)), key=lambda one: VERDICTS.index(one.verdict))
    verdict, regressed = (
        worst(state.verdict for state in states),
        [one for one in states if one.verdict == "regression"],
    )
    requests = list(dict.fromkeys(name for state in regressed for name in _regressed_requests(state)))
    causes = [cause for state in regressed if state.explanation for cause in causes_in(state.explanation)]
    notes = [f"Also: {cause}" for cause in causes[1:]]
    notes += [f"{state.benchmark.name}: {note}." for state in states for note in _notes(state)]
    notes += ["Rounds: " + ", ".join(f"{one.benchmark.name} {len(one.test.rounds)}" for one in states) + "."]
    if any(not state.outcome for state in regressed):
        notes.append(f"If a slowdown is deliberate, add its benchmark, percent and reason to the results' {ACCEPTED}.")
    if any(state.verdict == "inconclusive" and not state.outcome for state in states):
        notes.append("The time ran out before the noise did. Give it a larger --budget, or a quieter machine.")
    where = f" in {_some([f'`{name}`' for name in requests])}" if requests else ""
    lead = [_what(regressed[0]), _why(regressed[0], causes, checkout.changed)] if regressed else []
    base = checkout.base_commit[:12] + (f" ({release.name})" if release else "")
    headline = f"Gate against {base}: {verdict}{where}, after {minutes(spent_s)}."
    measuring_s = spent_s - sum(state.benchmark.building_s for state in states)
    return GateFindings(
        headline,
        findings,
        notes,
        lead,
        verdict=verdict,
        base=checkout.base_commit,
        head=checkout.head_commit or git.head() or "",
        release=release.name if release else None,
        accepted=[one for state in states for one in state.acceptances],
        requests=requests,
        causes=causes,
        measuring_s=round(measuring_s, 1),
    )


def _regressed_requests(state: BenchmarkState) -> list[str]:
    requests = (
        state.test.criteria[key].request
        for key in state.worse
        if key in state.test.regressions and state.test.is_of_one_request(key)
    )
    return [] if state.outcome else [name for name in requests if name]


def _what(state: BenchmarkState) -> str:
    if state.outcome:
        return f"{state.benchmark.name}: {state.outcome.reason}."
    test = state.test
    keys = sorted(
        (key for key in state.worse if key in test.regressions), key=lambda key: not test.is_of_one_request(key)
    )
    # Of a metric that several turns measure, one figure says enough.
    distinct = {(test.criteria[key].metric.name, test.criteria[key].request): key for key in reversed(keys)}.values()
    said = [_in_words(state, test.changes[key]) for key in keys if key in distinct][:NAMED]
    return f"{state.benchmark.name}: {'; '.join(said)}."


def _in_words(state: BenchmarkState, change: Change) -> str:
    criterion, unit = state.test.criteria[change.figure], change.metric.unit
    values = f"{amount(change.old, unit)} -> {amount(change.new, unit)}"
    if criterion.bounds:
        return f"it breaks the {change.figure} ({values})"
    whose = f" of `{criterion.request}`" if criterion.request else ""
    is_relative = change.old > 0 and unit != "share"
    percent = (
        f" ({'+' * (change.new > change.old)}{number(100 * (change.new / change.old - 1), 2)}%)" if is_relative else ""
    )
    alike = ", and other requests alike" if whose and not state.test.is_of_one_request(change.figure) else ""
    scaled = " at equal machine speed" if change.figure.endswith(TWIN) else ""
    return f"{metric_in_words(change.metric)}{whose}{scaled} {values}{percent}{alike}"


def _why(state: BenchmarkState, causes: Sequence[Cause], changed: Sequence[str]) -> str:
    failures, files = state.benchmark.failures, f"The change alters {_some(changed) or 'no file'}."
    is_of_failures = any(state.test.changes[key].metric.is_outcome_share for key in state.test.regressions)
    if is_of_failures and (added := failures["head"] - failures["base"]):
        return f"Likeliest cause: on the head, {failure_in_words(*added.most_common(1)[0])}. {files}"
    if causes:
        return f"Likeliest cause: {causes[0]}"
    return f"No statement or function stood out. {files}" if state.explanation else files


def _some(names: Sequence[str], most: int = NAMED) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def _rows(state: BenchmarkState) -> Iterator[Finding]:
    name, test = state.benchmark.name, state.test
    if state.outcome:
        yield Finding(benchmark=name, figure="replies", verdict=state.outcome.verdict, note=state.outcome.reason)
        return
    awaited = test.suspects if test.regressions else test.awaited
    for key in dict.fromkeys([*state.worse, *test.criteria]):
        if (change := test.changes.get(key)) and not is_needless(test, key):
            row = replace(finding_of(name, change, _note_on(change, state)), request=test.criteria[key].request)
            yield replace(row, verdict="not judged") if row.verdict == "inconclusive" and key not in awaited else row


def _note_on(change: Change, state: BenchmarkState) -> str:
    if change.figure == "ok_share" and change.judgement == "inconclusive" and change.tolerance < 1:
        made = sum(one.requests.get("ok_share", (0, 0))[1] for one in state.test.rounds)
        needed = requests_to_show(change.tolerance)
        return f"{made:,} requests; a pass needs at least {needed:,}" if made < needed else ""
    covering = (one for one in state.acceptances if one.covers(change.figure, state.test.criteria[change.figure]))
    return "; ".join(f"{one.percent:g}% accepted: {one.reason}" for one in covering if change.severity >= 0.5)


def _notes(state: BenchmarkState) -> Iterator[str]:
    benchmark, test = state.benchmark, state.test
    yield from benchmark.notes
    for one in state.acceptances:
        yield f"accepted, {one.percent:g}%{f' of {one.figure}' if one.figure else ''}: {one.reason.rstrip('.')}"
    if len(state.acceptances) > 1 and test.accepted:
        yield f"together these accept up to {max(test.accepted.values()):.1%}"
    yield from state.explanation.notes if state.explanation else ()
    for side, failures in benchmark.failures.items():
        if failures:
            yield f"on the {side}, " + "; ".join(failure_in_words(*pair) for pair in failures.most_common(10))
    if state.outcome or test.regressions:
        return
    own = [key for key, one in test.criteria.items() if one.request]
    undecided = [key for key in test.criteria if test.is_open(key) and not (key in test.awaited or key.endswith(TWIN))]
    if passed := sum(not test.is_open(key) for key in own):
        yield f"{passed} of the {len(own)} figures of single requests passed"
    rare = [key for key in undecided if test.is_rare(key)]
    for reason, keys in (("rare", rare), ("noisy", [key for key in undecided if key not in rare])):
        if keys:
            yield f"too {reason} to judge: {_some(keys, MAX_UNJUDGED_NAMED)}"
