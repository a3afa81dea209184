"""A quick look at each workload. It only picks suspects, and nothing that it sees is a finding."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from ort_roundtrip.checks.costs import UNMEASURABLE
from ort_roundtrip.generate.workloads.workload import Workload
from ort_roundtrip.inputs.noise import random_nodes
from ort_roundtrip.measure.meter import Costs
from ort_roundtrip.measure.statistics import is_larger, size_ratio
from ort_roundtrip.search.costs.bench import Bench, PreparedWorkload
from ort_roundtrip.values.outcome import SAVED, TIMES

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
        """The metric, with one name for both kinds of memory: what a load keeps, a run has too."""
        return self.metric.rpartition("-")[2]

    @property
    def ratio(self) -> float:
        if self.metric in TIMES:
            return self.candidate / max(self.baseline, 1e-9)
        return size_ratio(self.metric, self.baseline, self.candidate)

    def has_grown(self, margin: float) -> bool:
        """Return whether this unconfirmed measurement exceeds the margin."""
        if self.metric not in TIMES:
            return is_larger(self.metric, self.baseline, self.candidate)
        return self.ratio > margin and self.candidate - self.baseline > _LEAST_SECONDS[self.metric]


@dataclass
class Screening:
    measured: list[Workload] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)
    # The readings that have grown, also in a second pair of workers.
    suspects: list[Reading] = field(default_factory=list)
    # The workloads whose two sides gave other bits, or of which only the baseline's ran.
    unlike: list[Workload] = field(default_factory=list)
    # How many the baseline cannot run, as when it has no kernel for a type.
    unmeasured: int = 0

    def operators_in(self) -> Counter[tuple[str, tuple[str, ...], str]]:
        """Count the sets of operators that were measured, by family, setting and kind of cost."""
        workloads = ((each.workload, each.kind) for each in self.readings)
        seen = {(w.family, w.setting, kind, w.operators) for w, kind in workloads}
        return Counter(each[:3] for each in seen)


def screen_costs(bench: Bench, workloads: Iterable[Workload], margin: float) -> Screening:
    found, doubted = Screening(), []
    for number, workload in enumerate(workloads, 1):
        try:
            with bench.prepared(workload) as prepared:
                first = bench.take(prepared, (*workload.metrics, "digest"))
                is_alike = first[0].pop("digest") == first[1].pop("digest")
                readings = _readings(bench, prepared, first, margin)
                if not is_alike and not random_nodes(prepared.record.source.model):
                    found.unlike.append(workload)
            if grown := [each.metric for each in readings if each.has_grown(margin)]:
                doubted.append((workload, grown))
            found.measured.append(workload)
            found.readings += readings
        except UNMEASURABLE:
            if workload.against == "runtime" and _baseline_runs(bench, workload):
                found.unlike.append(workload)
            else:
                found.unmeasured += 1
        if number % _WORKLOADS_PER_WORKER == 0:
            bench.close()
    # Each process has a speed of its own, and the machine has bad moments.
    bench.close()
    for workload, metrics in doubted:
        readings = look(bench, workload, metrics, margin, fewest_tries=2)
        found.suspects += _distinct([each for each in readings if each.has_grown(margin)])
    return found


def look(
    bench: Bench, workload: Workload, metrics: Collection[str], margin: float, fewest_tries: int = 1
) -> list[Reading]:
    """Return a reading for each of the metrics, or none if the workload does not run."""
    with suppress(*UNMEASURABLE), bench.prepared(workload) as prepared:
        return _readings(bench, prepared, bench.take(prepared, metrics), margin, fewest_tries)
    return []


def _readings(
    bench: Bench,
    prepared: PreparedWorkload,
    least: tuple[Costs, Costs],
    margin: float,
    fewest_tries: int = 1,
) -> list[Reading]:
    """Take a cost again while it seems to have grown, and keep the least of each side."""
    old, new = least
    for tries in range(1, _TRIES + 1):
        readings = [Reading(prepared.workload, m, old[m], new[m]) for m in old if m in new]
        # A bad moment of the baseline's can hide most of a slowdown.
        doubted = (r for r in readings if tries < fewest_tries or r.has_grown(margin**0.5))
        # What is saved is the same each time.
        if tries == _TRIES or not (metrics := [r.metric for r in doubted if r.metric not in SAVED]):
            break
        for kept, costs in zip(least, bench.take(prepared, metrics), strict=True):
            kept.update({metric: min(value, kept[metric]) for metric, value in costs.items()})
    return readings


def _distinct(grown: list[Reading]) -> Iterator[Reading]:
    """A run's memory includes what the load kept."""
    more = {each.metric: each.candidate - each.baseline for each in grown}
    for each in grown:
        if each.metric != "run-memory" or more["run-memory"] > 2 * more.get("load-memory", 0):
            yield each


def _baseline_runs(bench: Bench, workload: Workload) -> bool:
    with suppress(*UNMEASURABLE), bench.prepared(workload) as prepared:
        bench.meters(workload)[0].take(prepared.contest.baseline, ("digest",))
        return True
    return False
