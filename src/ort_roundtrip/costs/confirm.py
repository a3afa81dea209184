"""Judge suspects by paired rounds in fresh workers, which owe nothing to the screen's luck."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median, median_low

from ort_roundtrip.costs.bench import MISHAPS, Bench, Laid
from ort_roundtrip.costs.gauge import MEMORY, SAVED, TIMES, Costs
from ort_roundtrip.costs.rounds import usable_cores
from ort_roundtrip.costs.verdicts import Comparison, compare_samples, is_larger, size_ratio

# The verdict is looked at after each pair of workers from the fewest on.
_FEWEST_PAIRS, _MOST_PAIRS = 3, 7
_ROUNDS_PER_PAIR = 5
# What a first session sets up is lost in a load that takes this long.
_LONGEST_TO_WARM_UP = 0.2


@dataclass
class Trial:
    """One cost of one workload. The workload's other costs are taken on the way."""

    laid: Laid
    metric: str
    margin: float
    # How many verdicts share the run's risk of a false one.
    comparisons: int = 1
    rounds: list[tuple[Costs, Costs]] = field(default_factory=list)
    # Why it could not be measured.
    mishap: str = ""

    def _samples(self, metric: str) -> tuple[list[float], list[float]]:
        both = [
            (old[metric], new[metric])
            for old, new in self.rounds
            if metric in old and metric in new
        ]
        return [old for old, _ in both], [new for _, new in both]

    def has(self, metric: str) -> bool:
        return bool(self._samples(metric)[0])

    def timing(self, metric: str) -> Comparison:
        looks = _MOST_PAIRS - _FEWEST_PAIRS + 1
        return compare_samples(*self._samples(metric), self.margin, self.comparisons * looks)

    def sizes(self, metric: str) -> tuple[int, int]:
        old, new = self._samples(metric)
        return int(median_low(old)), int(median_low(new))

    @property
    def ratio(self) -> float:
        if self.metric in TIMES:
            return self.timing(self.metric).ratio
        return size_ratio(self.metric, *self.sizes(self.metric))

    @property
    def least_ratio(self) -> float:
        return self.timing(self.metric).low if self.metric in TIMES else self.ratio

    @property
    def verdict(self) -> str:
        if self.mishap or not self.has(self.metric):
            return "inconclusive"
        if self.metric in TIMES:
            return self.timing(self.metric).verdict
        # With two threads, memory hangs on who does what, and so differs between rounds.
        pairs = zip(*self._samples(self.metric), strict=True)
        grew = [is_larger(self.metric, old, new) for old, new in pairs]
        return "larger" if sum(grew) > 0.75 * len(grew) else "same"

    @property
    def is_confirmed(self) -> bool:
        if self.verdict == "larger" and self.metric == "nodes" and self.has("run"):
            # More nodes that take less time are a better plan, such as a blocked layout.
            return self.timing("run").high >= 1
        return self.verdict in ("slower", "larger")


def confirm(bench: Bench, trials: Sequence[Trial]) -> None:
    """They share their workers, which take longer to start than most trials take."""
    # Those that need two cores go before the workers settle on one.
    left = sorted(trials, key=lambda trial: trial.laid.workload.case.options.threads == 1)
    for pairs in range(1, _MOST_PAIRS + 1):
        bench.restart()
        core = random.SystemRandom().choice(usable_cores())
        for trial in left:
            try:
                _add_rounds(bench, trial, core)
            except MISHAPS as fault:
                trial.mishap = str(fault)
        left = [trial for trial in left if not trial.mishap and _is_open(trial, pairs)]
    bench.restart()


def _add_rounds(bench: Bench, trial: Trial, core: int) -> None:
    laid, metrics = trial.laid, {*TIMES, *MEMORY}
    if laid.workload.case.options.threads == 1:
        bench.settle(laid, core)
    if not trial.rounds or median(new["load"] for _, new in trial.rounds) < _LONGEST_TO_WARM_UP:
        bench.measure(laid, metrics)
    for number in range(_ROUNDS_PER_PAIR):
        # What is saved is the same each time, in one process.
        saves = not number and (not trial.rounds or trial.metric in SAVED)
        trial.rounds.append(bench.measure(laid, metrics.union(SAVED) if saves else metrics))


def _is_open(trial: Trial, pairs: int) -> bool:
    return pairs < _FEWEST_PAIRS or (trial.metric in TIMES and trial.verdict == "inconclusive")
