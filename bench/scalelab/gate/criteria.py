"""What the gate judges of one benchmark: each figure, with its tolerance and the turns that measure it."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from scalelab.analysis.sequential import MIN_ROUNDS, SUSTAINED, Criterion
from scalelab.definition.experiment import Arm, Experiment
from scalelab.definition.faults import POSTGRES
from scalelab.definition.metrics import CPU, GROWTH, QUERIES, Figure, Metric, metric_of

# The turn in which both sides have the steady load at once. Each flow's own turn is `own_turn(name)`.
MIX = "mix"
SUSTAINED_CPU, ALL_FAILURES = f"{CPU}@sustained", "failed_share@all-turns"
# The phase of a figure from a flow's own turn, where the sustained load has one of the same name.
ALONE = "alone"
# Amounts per request are counted from idle to idle, which makes them exact. No file's phase can have this name.
WHOLE = "*"
SUSTAINED_CPU_TOLERANCE, REQUEST_CPU_TOLERANCE, REQUEST_OK_TOLERANCE = 0.25, 0.15, 0.05
# In a flow's own turn, which is short: a count's least tolerance, and that of growth in memory.
REQUEST_COUNT_FLOOR, REQUEST_MEMORY_FLOOR = 0.25, 20_000
# A figure of one request is waited for this long. One that is often too noisy to judge gets MIN_ROUNDS.
PATIENCE = 10


def own_turn(flow: str) -> str:
    return f"/{flow}"


class Criteria(dict[str, Criterion]):
    def __init__(self, experiment: Experiment, arms: Sequence[Arm], cpu_tolerance: float | None) -> None:
        """`arms` has each side's, the base's first. Only what all of them have can be compared."""
        arm = self._arm = arms[0]
        self._declared = {name: one for name, one in arm.declared.items() if all(name in it.declared for it in arms)}
        self._chosen = {metric: percent / 100 for metric, percent in experiment.tolerance_percent.items()}
        self._chosen |= {CPU: cpu_tolerance} if cpu_tolerance else {}
        load, has_timed_faults = arm.load, any(fault.at_s is not None for fault in arm.faults)
        # A load with a timeline means something only as a whole.
        self.is_steady = not (load.stages or has_timed_faults)
        steps = {name: [name, *(load.names[kind] for kind in kinds)] for name, kinds in load.flow_kinds.items()}
        # By flow: the names that its replies are judged under.
        self.flows = {name: steps.get(name, [name]) for name in load.flow_names}
        self.has_own_turns = len(self.flows) > 1 and not has_timed_faults
        # By turn, and then by key: the figure to take from that turn's evidence.
        self.figures: dict[str, dict[str, Figure]] = {SUSTAINED: {}, MIX: {}}
        queries = [QUERIES] if all(POSTGRES in one.targets for one in arms) else []
        self._add_whole_system([*queries, *self._declared])
        for flow, names in self.flows.items():
            calls = (name for name, metric in self._declared.items() if metric.source == "calls")
            self._add_flow(flow, names if len(load.names) > 1 else [], [*queries, *calls])
        self._add_over_all_turns()
        # Calls to a process that the change has removed cannot be counted.
        self.named = [
            one for one in arm.named_figures if one.metric in self._declared or one.metric not in arm.declared
        ]
        for figure in self.named:
            known = self.get(figure.key) or self._add(figure, patience=PATIENCE)
            self[figure.key] = known._replace(patience=max(PATIENCE, known.patience))
        # A small change in these two takes the most rounds to show, so they have half of the allowance.
        weight = len(self) / 2
        self.update({key: self[key]._replace(weight=weight) for key in (CPU, ALL_FAILURES) if key in self})

    def metric(self, name: str) -> Metric:
        return metric_of(name, self._declared)

    def drop_mix_turn(self) -> None:
        """Its figures then come from the sustained turn."""
        self.pop(SUSTAINED_CPU, None)
        self.figures[SUSTAINED] |= self.figures[MIX]
        self.figures[MIX], self.is_steady = {}, False
        for key, criterion in self.items():
            self[key] = criterion._replace(turns=frozenset(SUSTAINED if one == MIX else one for one in criterion.turns))

    def _add(
        self, figure: Figure, turn: str = SUSTAINED, *, patience: float = math.inf, tolerance: float = 0, key: str = ""
    ) -> Criterion:
        """`tolerance` stands unless the file chooses a wider one."""
        key, metric = key or figure.key, self.metric(figure.metric)
        chosen = max(tolerance, self._chosen.get(figure.metric, 0)) or None
        self[key] = Criterion(metric, chosen, frozenset([turn]), patience, figure.request)
        is_counted_whole = figure.metric.endswith("per_request") and not figure.phase
        measured = figure._replace(phase=WHOLE) if is_counted_whole or figure.phase == ALONE else figure
        self.figures.setdefault(turn, {})[key] = measured
        return self[key]

    def _add_whole_system(self, counts: Sequence[str]) -> None:
        for name in (CPU, "goodput_rps", "ok_p50_ms", "memory_mb", "ok_share", *counts, *self._chosen):
            if name in GROWTH:
                continue
            self._add(Figure(name), MIX if self.is_steady and self.metric(name).unit == "us" else SUSTAINED)
        for tail in ("ok_p95_ms", "ok_p99_ms"):
            if tail not in self:
                self._add(Figure(tail), patience=MIN_ROUNDS, tolerance=self._chosen.get("ok_p95_ms", 0))
        if self.is_steady:
            # One side after the other is far noisier than both at once.
            self._add(Figure(CPU), patience=MIN_ROUNDS, tolerance=SUSTAINED_CPU_TOLERANCE, key=SUSTAINED_CPU)
        if len(self._arm.load.names) == 1:
            self._add(Figure("reply_bytes"))

    def _add_flow(self, flow: str, names: Sequence[str], counts: Sequence[str]) -> None:
        turn = own_turn(flow) if self.has_own_turns else SUSTAINED
        for name in names:
            for metric, tolerance in (("ok_p50_ms", 0), ("ok_share", REQUEST_OK_TOLERANCE)):
                patience = MIN_ROUNDS if self.has_own_turns else PATIENCE
                self._add(Figure(metric, request=name), patience=patience, tolerance=tolerance)
                if self.has_own_turns:
                    self._add(Figure(metric, ALONE, name), turn, patience=PATIENCE, tolerance=tolerance)
            if name != flow or len(names) == 1:
                self._add(Figure("reply_bytes", request=name), turn, patience=PATIENCE)
        if not self.has_own_turns:
            return
        cpu_tolerance = max(REQUEST_CPU_TOLERANCE, self._chosen.get(CPU, 0))
        spent = [(self.metric(CPU), cpu_tolerance, PATIENCE)]
        spent += [
            (replace(self.metric(one), floor=REQUEST_COUNT_FLOOR), self._chosen.get(one, 0), PATIENCE) for one in counts
        ]
        floors = zip(GROWTH.values(), (REQUEST_MEMORY_FLOOR, REQUEST_COUNT_FLOOR), strict=True)
        spent += [
            (replace(metric, floor=floor), self._chosen.get(metric.name, 0), MIN_ROUNDS) for metric, floor in floors
        ]
        for judged, tolerance, patience in spent:
            key = Figure(judged.name, request=flow).key
            self[key] = Criterion(judged, tolerance or None, frozenset([turn]), patience, flow)

    def _add_over_all_turns(self) -> None:
        quick = frozenset([*([MIX] * self.is_steady), *(map(own_turn, self.flows) if self.has_own_turns else ())])
        # A restart would undo any growth.
        for metric in () if any(fault.at_s is not None for fault in self._arm.faults) else GROWTH.values():
            self[metric.name] = Criterion(
                metric, self._chosen.get(metric.name), quick or frozenset([SUSTAINED]), MIN_ROUNDS
            )
        if quick:
            failures = replace(self.metric("failed_share"), tolerance=0.25, floor=self._chosen.get("ok_share", 0.002))
            self[ALL_FAILURES] = Criterion(failures, None, quick & {MIX} or quick, MIN_ROUNDS)
