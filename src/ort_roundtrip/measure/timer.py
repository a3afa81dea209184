"""The paired timer: race two sides until the answer is clear, and once more if it is `slower`.

Twin workers take turns on one core, in shuffled order, so that whatever else the machine is doing
slows both alike. Each process has a speed of its own, from where its memory happens to lie, so a
new pair of them takes over after a few rounds.
"""

import math
import os
import random
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median, median_low
from typing import TypeVar

from ort_roundtrip.engine.opening import Subject
from ort_roundtrip.measure.meter import CostMeter, Costs
from ort_roundtrip.measure.statistics import (
    SIZE_MARGINS,
    Comparison,
    compare_samples,
    is_larger,
    size_row,
)
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.values.outcome import MEMORY, SAVED, SIZES, TIMES, Against
from ort_roundtrip.values.rows import SizeRow, TimingRow

T = TypeVar("T")
# A run that looks slower goes on for longest, since to leave it undecided lets it through.
_FEWEST_PAIRS, _MOST_PAIRS, _MOST_CAREFUL_PAIRS = 3, 8, 16
# A load and a first run are measured once in a round, and so are noisier than a steady run.
_LOAD_MARGIN_FACTOR = 2
# Other files take other work to load: ORT reads saved pre-packs up to 15% slower than none.
_OTHER_FILES_MARGIN_FACTOR = 5
# Between two builds, where a small kernel's code happens to lie can move its time by a third.
SWEEP_MARGIN = 1.5
# A machine's speed drifts within tens of milliseconds, so short turns pair best.
_TURNS, _LONGEST_TO_REPEAT = 3, 0.05
# On a noisy machine most of a round's error lies between its turns. For a short run, more turns
# cost less than more processes do.
_CAREFUL_TURNS, _LONGEST_FOR_CAREFUL_TURNS = 9, 0.01
# What a first session sets up is lost in a load that takes this long.
_LONGEST_TO_WARM_UP = 0.2
# Not the module's own generator, which Hypothesis and other plugins seed.
_chance = random.SystemRandom()


@dataclass(frozen=True)
class Terms:
    # By what share a steady run may be slower and still count as the same.
    margin: float
    # How many comparisons share the run's risk of a false verdict.
    comparisons: int = len(TIMES)
    # About the longest that a race may take. Confirming it may take as long again.
    seconds: float = math.inf
    # The cost sweep has a wider margin and fewer rounds, and compares what is saved too.
    is_sweep: bool = False

    def margin_for(self, metric: str, against: Against) -> float:
        """Return the largest ratio that counts as the same."""
        if metric in SIZES:
            return SIZE_MARGINS[metric][0]
        if self.is_sweep:
            return max(SWEEP_MARGIN, 1 + self.margin)
        factor = _LOAD_MARGIN_FACTOR if against == "runtime" else _OTHER_FILES_MARGIN_FACTOR
        return 1 + self.margin * (1 if metric == "run" else factor)


@dataclass(frozen=True)
class Contest:
    baseline: Subject
    candidate: Subject
    against: Against
    # The race goes on until these are decided. The others are taken on the way.
    metrics: tuple[str, ...] = TIMES


@dataclass
class Measurement:
    """The paired samples of one contest, and what they come to."""

    contest: Contest
    terms: Terms
    # By metric, the baseline's value and the candidate's in each round.
    samples: dict[str, list[tuple[float, float]]] = field(default_factory=dict)
    # Why the race broke off.
    fault: WorkerFault | None = None

    def add(self, old: Costs, new: Costs) -> None:
        for metric in old.keys() & new.keys():
            pair = old[metric], new[metric]
            if metric == "first-run" and self.contest.against == "step":
                # A mapped weight is read when a run first needs it. That work has only moved.
                pair = pair[0] + old["load"], pair[1] + new["load"]
            self.samples.setdefault(metric, []).append(pair)

    def timing(self, metric: str) -> Comparison:
        old, new = zip(*self.samples[metric], strict=True)
        margin = self.terms.margin_for(metric, self.contest.against)
        return compare_samples(old, new, margin, self.terms.comparisons)

    def sizes(self, metric: str) -> tuple[int, int]:
        old, new = zip(*self.samples[metric], strict=True)
        return int(median_low(old)), int(median_low(new))

    def verdict(self, metric: str) -> str:
        if self.fault or metric not in self.samples:
            return "inconclusive"
        if metric in TIMES:
            return self.timing(metric).verdict
        # With two threads, memory hangs on who does what, and so differs between rounds.
        grew = [is_larger(metric, *pair) for pair in self.samples[metric]]
        return "larger" if sum(grew) > 0.75 * len(grew) else "same"

    @property
    def needs_care(self) -> bool:
        """Whether more turns are due. Only a run that looks slower pays for them."""
        run = self.timing("run") if "run" in self.samples else None
        return run is not None and run.verdict == "inconclusive" and run.ratio > run.margin

    def having(self, *verdicts: str) -> list[str]:
        return [metric for metric in self.contest.metrics if self.verdict(metric) in verdicts]

    def has_grown(self, metric: str) -> bool:
        if metric == "nodes" and self.verdict(metric) == "larger" and "run" in self.samples:
            # More nodes that take less time are a better plan, such as a blocked layout.
            return self.timing("run").high >= 1
        return self.verdict(metric) in ("slower", "larger")

    def row(self, name: str, metric: str) -> TimingRow | SizeRow:
        if metric in SIZES:
            return size_row(name, self.contest.against, metric, *self.sizes(metric))
        compared, (old_peak, new_peak) = self.timing(metric), self.sizes("peak")
        return TimingRow(
            name,
            self.contest.against,
            metric,
            compared.verdict,
            ratio=round(compared.ratio, 3),
            low=round(compared.low, 3),
            high=round(compared.high, 3),
            margin=round(compared.margin, 3),
            rounds=len(compared.candidate_seconds),
            seconds=round(median(compared.candidate_seconds), 7),
            baseline_seconds=round(median(compared.baseline_seconds), 7),
            peak_bytes=new_peak,
            baseline_peak_bytes=old_peak,
            sweep=self.terms.is_sweep,
        )


def race(contests: Sequence[Contest], terms: Terms) -> list[Measurement]:
    """Race contests between the same two runtimes. They share workers, which are slow to start."""
    first = _heat(contests, terms)
    # Stopping when the answer looks clear favours chance. New processes and rounds owe it nothing.
    slower = [each for each in first if each.having("slower")]
    again = [replace(each.contest, metrics=tuple(each.having("slower"))) for each in slower]
    for measured, second in zip(slower, _heat(again, terms), strict=True):
        measured.fault = second.fault
        if not second.fault:
            measured.samples |= {
                metric: second.samples[metric] for metric in second.contest.metrics
            }
    return first


def race_one(contest: Contest, terms: Terms) -> Measurement:
    """Race one contest. If a side fails to load or to run, raise its WorkerFault."""
    (measured,) = race([contest], terms)
    if measured.fault:
        raise measured.fault
    return measured


def _heat(contests: Sequence[Contest], terms: Terms) -> list[Measurement]:
    deadline = time.monotonic() + terms.seconds
    measurements = [Measurement(contest, terms) for contest in contests]
    # Those that need two cores go before the workers settle on one.
    left = sorted(measurements, key=lambda each: each.contest.candidate.options.threads == 1)
    for pairs in range(1, _MOST_CAREFUL_PAIRS + 1):
        if not left:
            break
        race_one_pair(left, terms.seconds / _FEWEST_PAIRS)
        left = [each for each in left if not each.fault and time.monotonic() < deadline]
        if pairs >= _FEWEST_PAIRS:
            # One `slower` decides a contest, so its other metrics need not be settled.
            left = [each for each in left if _is_open(each) and not each.having("slower")]
        if pairs >= _MOST_PAIRS:
            left = [each for each in left if each.needs_care and not terms.is_sweep]
    return measurements


def _is_open(measured: Measurement) -> bool:
    return any(metric in TIMES for metric in measured.having("inconclusive"))


def race_one_pair(measurements: Sequence[Measurement], seconds: float) -> None:
    """Add rounds to each measurement in two new processes: at least one, none after `seconds`."""
    contest, core = measurements[0].contest, _chance.choice(_usable_cores())
    meters = CostMeter(contest.baseline.runtime), CostMeter(contest.candidate.runtime)
    with closing(meters[0]), closing(meters[1]):
        with ThreadPoolExecutor() as pool:
            list(pool.map(CostMeter.start, meters))
        for measured in measurements:
            try:
                if measured.contest.candidate.options.threads == 1:
                    for meter in meters:
                        meter.settle_on(core)
                _add_rounds(measured, meters, time.monotonic() + seconds)
            except WorkerFault as fault:
                measured.fault = fault


def _usable_cores() -> list[int]:
    if sys.platform == "linux":
        return list(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def _add_rounds(measured: Measurement, meters: Sequence[CostMeter], deadline: float) -> None:
    contest, samples = measured.contest, measured.samples
    sides = list(zip(meters, (contest.baseline, contest.candidate), strict=True))

    def on_both(action: Callable[[CostMeter, Subject], T]) -> tuple[T, T]:
        results = {at: action(*sides[at]) for at in _chance.sample((0, 1), 2)}
        return results[0], results[1]

    def load(meter: CostMeter, subject: Subject) -> Costs:
        return meter.take(subject, ("load", "first-run", "peak", *MEMORY), keeps=True)

    # What is saved is the same each time, in one process.
    if measured.terms.is_sweep and (not samples or {*contest.metrics} & {*SAVED}):
        measured.add(*on_both(lambda meter, subject: meter.take(subject, SAVED)))
    if "load" not in samples or median(new for _, new in samples["load"]) < _LONGEST_TO_WARM_UP:
        on_both(load)
    is_careful = measured.needs_care
    for _ in range(5 if measured.terms.is_sweep else 8):
        old, new = on_both(load)
        first_run = min(old["first-run"], new["first-run"])
        is_quick = first_run < _LONGEST_TO_REPEAT
        count = _TURNS if is_quick and not measured.terms.is_sweep else 1
        if is_careful and first_run < _LONGEST_FOR_CAREFUL_TURNS:
            count = _CAREFUL_TURNS
        turn = partial(_steady_seconds, rewarm=is_quick)
        turns = sorted((on_both(turn) for _ in range(count)), key=lambda t: t[1] / (t[0] + 1e-9))
        # The turns share their sessions, so together they are one sample: the middle one.
        old["run"], new["run"] = turns[len(turns) // 2]
        measured.add(old, new)
        if time.monotonic() > deadline:
            return


def _steady_seconds(meter: CostMeter, _: Subject, rewarm: bool) -> float:
    return meter.steady_seconds(rewarm)
