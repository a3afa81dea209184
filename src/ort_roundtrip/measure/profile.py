"""Where a cost comes from, by ORT's own account: its log, its optimized graph and its profile."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from ort_roundtrip.engine.opening import Subject
from ort_roundtrip.engine.optimized_graph import optimized_graph
from ort_roundtrip.generate.patterns import FORMER_NAMES
from ort_roundtrip.measure.meter import CostMeter
from ort_roundtrip.measure.statistics import Comparison
from ort_roundtrip.measure.timer import Contest
from ort_roundtrip.runtime.passes import holds_rules
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.text import seconds_text

_PROFILING = ("options.enable_profiling = True", "options.profile_file_prefix = 'profile'")
_PROFILE = """\
session = opener()
action = bare_runner(session, feed, run)
for _ in range(runs):
    action()
with open(session.end_profiling(), encoding='utf-8', errors='replace') as stream:
    events = r'"dur" *: *(\\d+).*"name" *: *"(.*)_kernel_time".*"op_name" *: *"(\\w+)"'
    result = re.findall(events, stream.read())
session = action = None
os.remove(stream.name)
"""
_PROFILED_RUNS = 5
# Their time includes that of the nodes inside them.
_HOLDERS = ("If", "Loop", "Scan")
_MOST_NAMED = 6
_TURNS, _LONGEST_FOR_TURNS = 8, 0.05
# An operator that gained less of a whole run's time is not named.
_LEAST_SHARE = 0.005


@dataclass(frozen=True)
class Rewrites:
    """What two optimizers made of a contest's models. It is empty if either saves none."""

    old_passes: frozenset[str] = frozenset()
    passes: frozenset[str] = frozenset()
    old_kernels: Counter[str] = field(default_factory=Counter)
    kernels: Counter[str] = field(default_factory=Counter)

    @property
    def lost_passes(self) -> list[str]:
        return _missing(self.old_passes, self.passes)

    @property
    def new_passes(self) -> list[str]:
        return _missing(self.passes, self.old_passes)

    @property
    def new_kernels(self) -> Counter[str]:
        return self.kernels - self.old_kernels

    @property
    def lost_kernels(self) -> Counter[str]:
        return self.old_kernels - self.kernels

    def sentences(self) -> Iterator[str]:
        if self.lost_passes:
            yield f"No longer fires: {', '.join(self.lost_passes)}."
        if self.new_passes:
            yield f"Newly fires: {', '.join(self.new_passes)}."
        if self.new_kernels or self.lost_kernels:
            new, old = _kernels_text(self.new_kernels), _kernels_text(self.lost_kernels)
            yield f"The optimized graph has {new} in place of {old}."


def _kernels_text(kernels: Counter[str]) -> str:
    return ", ".join(f"{n} {name}" for name, n in kernels.most_common(_MOST_NAMED)) or "nothing"


def _missing(these: frozenset[str], others: frozenset[str]) -> list[str]:
    """Return the passes that `others` lacks, under any of their names."""
    theirs = {FORMER_NAMES.get(name, name) for name in others}
    return sorted(name for name in these if FORMER_NAMES.get(name, name) not in theirs)


def rewrites_of(contest: Contest, rules: Collection[str] = ()) -> Rewrites:
    """The log names only the pass that holds a rule, so `rules` stand in for such a pass."""

    def named(passes: frozenset[str]) -> frozenset[str]:
        holders = set(filter(holds_rules, passes))
        return passes - holders | {*rules} if rules and holders else passes

    with (
        suppress(WorkerFault),
        optimized_graph(contest.baseline) as old,
        optimized_graph(contest.candidate) as new,
    ):
        return Rewrites(named(old.fired), named(new.fired), old.operators, new.operators)
    return Rewrites()


class KernelTime(NamedTuple):
    """The seconds of one run that went into the nodes of one operator."""

    operator: str
    baseline_seconds: float
    seconds: float

    @property
    def gain(self) -> float:
        return self.seconds - self.baseline_seconds


def kernel_times(contest: Contest, meters: Sequence[CostMeter]) -> list[KernelTime]:
    """Profile both sides, and rank the operators by the time that they gained."""
    old, new = map(dict, map(_profile, meters, (contest.baseline, contest.candidate)))
    inner = [kernel for kernel in new if kernel not in _HOLDERS] or list(new)
    times = (KernelTime(kernel, old.get(kernel, 0), new[kernel]) for kernel in inner)
    return sorted(times, key=lambda each: -each.gain)


class Account(NamedTuple):
    # The passes that no longer fire, and the operator that gained most time.
    blames: tuple[str, ...] = ()
    sentences: tuple[str, ...] = ()


def account_for(contest: Contest, metric: str, timing: Comparison) -> Account:
    """Say where a whole model has become slower."""
    made, sentences = rewrites_of(contest), []
    seconds = median(timing.baseline_seconds)
    ranked = [] if metric == "load" else _steady_kernel_times(contest, seconds)
    gainers = [each for each in ranked if each.gain > _LEAST_SHARE * seconds][:_MOST_NAMED]
    if gainers:
        sentences.append("In ORT's profile of a run, these operators gained most time:")
        for each in gainers:
            gain, old, new = map(seconds_text, (each.gain, *each[1:]))
            sentences.append(f"  {each.operator} +{gain}, from {old} to {new}")
    if ranked and sum(each.gain for each in gainers) < (timing.ratio - 1) * seconds / 2:
        sentences.append("Most of the time was lost outside the kernels that ORT's profile shows.")
    blames = (*made.lost_passes, *(each.operator for each in gainers[:1]))
    return Account(blames, (*sentences, *made.sentences()))


def _steady_kernel_times(contest: Contest, seconds: float) -> list[KernelTime]:
    """Profile the sides in turn, since the machine's speed drifts, and keep each one's quickest."""
    meters = CostMeter(contest.baseline.runtime), CostMeter(contest.candidate.runtime)
    quickest: dict[str, KernelTime] = {}
    with closing(meters[0]), closing(meters[1]):
        for _ in range(_TURNS if seconds < _LONGEST_FOR_TURNS else 1):
            for each in kernel_times(contest, meters):
                times = map(min, each[1:], quickest.get(each.operator, each)[1:])
                quickest[each.operator] = KernelTime(each.operator, *times)
    return sorted(quickest.values(), key=lambda each: -each.gain)


def _profile(meter: CostMeter, subject: Subject) -> Iterator[tuple[str, float]]:
    """Each node counts with its quickest time, since the profile's clock runs while it waits."""
    times: dict[str, dict[str, list[int]]] = {}
    with suppress(WorkerFault):
        for micros, node, kernel in meter.call(subject, _PROFILE, *_PROFILING, runs=_PROFILED_RUNS):
            times.setdefault(kernel, {}).setdefault(node, []).append(int(micros))
    for kernel, nodes in times.items():
        yield kernel, sum(min(each) * len(each) for each in nodes.values()) / _PROFILED_RUNS / 1e6
