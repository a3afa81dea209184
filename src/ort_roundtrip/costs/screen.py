"""A quick look at each workload. It only picks suspects, and nothing that it sees is a finding."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from ort_roundtrip.costs.bench import MISHAPS, Bench
from ort_roundtrip.costs.gauge import SAVED, TIMES, Costs
from ort_roundtrip.costs.verdicts import is_larger, size_ratio
from ort_roundtrip.costs.workloads.workload import Workload
from ort_roundtrip.runtime.worker import WorkerFault

# Less than this is the cost of the call, or of opening a session, and not the model's.
_LEAST_SECONDS = {"run": 2e-5, "load": 1e-3}
# Noise only adds, so the least of a few tries is near the truth.
_TRIES = 3
# A worker's heap grows from session to session.
_WORKLOADS_PER_WORKER = 1000


@dataclass(frozen=True)
class Reading:
    """One cost of one workload, on both sides."""

    workload: Workload
    metric: str
    baseline: float
    candidate: float

    @property
    def kind(self) -> str:
        """Its metric, but one for both of memory: what a load keeps, a run has too."""
        return self.metric.rpartition("-")[2]

    @property
    def ratio(self) -> float:
        if self.metric in TIMES:
            return self.candidate / max(self.baseline, 1e-9)
        return size_ratio(self.metric, self.baseline, self.candidate)

    def has_grown(self, margin: float) -> bool:
        if self.metric not in TIMES:
            return is_larger(self.metric, self.baseline, self.candidate)
        return self.ratio > margin and self.candidate - self.baseline > _LEAST_SECONDS[self.metric]


@dataclass
class Screening:
    measured: list[Workload] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)
    # Those that have grown, also in a second pair of workers.
    suspects: list[Reading] = field(default_factory=list)
    # The baseline runs these, and the runtime under test does not.
    broken: list[tuple[Workload, Exception]] = field(default_factory=list)
    # How many the baseline cannot run, as when it has no kernel for a type.
    unmeasured: int = 0

    def operators_in(self) -> Counter[tuple[str, tuple[str, ...], str]]:
        """For each family, setting and kind of cost, how many sets of operators were measured."""
        workloads = ((each.workload, each.kind) for each in self.readings)
        seen = {(w.family, w.setting, kind, w.operators) for w, kind in workloads}
        return Counter(each[:3] for each in seen)


def screen(bench: Bench, workloads: Iterable[Workload], margin: float) -> Screening:
    found, doubted = Screening(), []
    for number, workload in enumerate(workloads, 1):
        try:
            readings = look(bench, workload, workload.metrics, margin)
            if grown := [each.metric for each in readings if each.has_grown(margin)]:
                doubted.append((workload, grown))
            found.measured.append(workload)
            found.readings += readings
        except MISHAPS as fault:
            is_of_runtimes = workload.against == "runtime" and isinstance(fault, WorkerFault)
            if is_of_runtimes and _baseline_runs(bench, workload):
                found.broken.append((workload, fault))
            else:
                found.unmeasured += 1
        if number % _WORKLOADS_PER_WORKER == 0:
            bench.restart()
    # Each process has a speed of its own, and the machine has bad moments.
    bench.restart()
    for workload, metrics in doubted:
        with suppress(*MISHAPS):
            readings = look(bench, workload, metrics, margin, fewest_tries=2)
            found.suspects += _distinct([each for each in readings if each.has_grown(margin)])
    return found


def look(
    bench: Bench, workload: Workload, metrics: Collection[str], margin: float, fewest_tries: int = 1
) -> list[Reading]:
    """A cost that seems to have grown is taken again."""
    least: tuple[Costs, Costs] = {}, {}
    with bench.laid(workload) as laid:
        for tries in range(1, _TRIES + 1):
            for kept, costs in zip(least, bench.measure(laid, metrics), strict=True):
                kept.update({m: min(value, kept.get(m, value)) for m, value in costs.items()})
            old, new = least
            readings = [Reading(workload, m, old[m], new[m]) for m in old if m in new]
            if tries >= fewest_tries:
                # A bad moment of the baseline's can hide most of a slowdown.
                metrics = [each.metric for each in readings if each.has_grown(margin**0.5)]
            # What is saved is the same each time.
            if not (metrics := [metric for metric in metrics if metric not in SAVED]):
                break
    return readings


def _distinct(grown: list[Reading]) -> Iterator[Reading]:
    """A run's memory includes what the load kept."""
    more = {each.metric: each.candidate - each.baseline for each in grown}
    for each in grown:
        if each.metric != "run-memory" or more["run-memory"] > 2 * more.get("load-memory", 0):
            yield each


def _baseline_runs(bench: Bench, workload: Workload) -> bool:
    try:
        with bench.laid(workload) as laid:
            # Taking what is saved hides a failure.
            metrics = {"load", *workload.metrics}
            bench.gauges(workload)[0].take(laid.sides[0], metrics - set(SAVED))
    except MISHAPS:
        return False
    return True
