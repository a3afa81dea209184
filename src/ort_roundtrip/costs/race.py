"""Race two contenders until the answer is clear, and once more if it is `slower`."""

import math
import statistics
import time
from dataclasses import dataclass, replace
from operator import add

from ort_roundtrip.costs.rounds import METRICS, Contender, Tally, race_one_pair
from ort_roundtrip.costs.verdicts import Comparison, compare_samples

_FEWEST_PAIRS, _MOST_PAIRS = 3, 8
# A load and a first run are measured once in a round, and so are noisier than a steady run.
_LOAD_MARGIN_FACTOR = 2
# Other files take other work to load: ORT reads saved pre-packs up to 15% slower than none.
_OTHER_FILES_MARGIN_FACTOR = 5


@dataclass(frozen=True)
class Terms:
    # By what share a steady run may be slower and still count as the same.
    margin: float
    # How many comparisons the whole run makes.
    comparisons: int = len(METRICS)
    # About the longest that a race may take. Confirming it may take as long again.
    seconds: float = math.inf
    # Whether both contenders load the same files.
    same_files: bool = True

    def margin_for(self, metric: str) -> float:
        """The largest ratio that counts as the same."""
        factor = _LOAD_MARGIN_FACTOR if self.same_files else _OTHER_FILES_MARGIN_FACTOR
        return 1 + self.margin * (1 if metric == "run" else factor)


@dataclass(frozen=True)
class Result:
    metrics: dict[str, Comparison]
    # The most bytes that a process held for one load and one run.
    baseline_peak: int
    candidate_peak: int

    def having(self, *verdicts: str) -> list[str]:
        return [metric for metric, each in self.metrics.items() if each.verdict in verdicts]


def race(baseline: Contender, candidate: Contender, terms: Terms, timeout: float) -> Result:
    first = _heat((baseline, candidate), terms, timeout, list(METRICS))
    if not (suspects := first.having("slower")):
        return first
    # Stopping when the answer looks clear favours chance. New processes and rounds owe it nothing.
    second = _heat((baseline, candidate), terms, timeout, suspects)
    return replace(first, metrics=first.metrics | {m: second.metrics[m] for m in suspects})


def _heat(
    contenders: tuple[Contender, Contender], terms: Terms, timeout: float, wanted: list[str]
) -> Result:
    deadline, tallies = time.monotonic() + terms.seconds, (Tally(), Tally())
    careful = False
    for pairs in range(1, _MOST_PAIRS + 1):
        race_one_pair(contenders, tallies, timeout, terms.seconds / _FEWEST_PAIRS, careful)
        result = judge(*tallies, terms)
        # Only a run that looks slower pays for care, so a green gate seldom does.
        run = result.metrics["run"]
        careful = run.verdict == "inconclusive" and run.ratio > run.margin
        verdicts = {result.metrics[metric].verdict for metric in wanted}
        # One `slower` decides the whole, so the others need not be settled.
        is_clear = "slower" in verdicts or "inconclusive" not in verdicts
        if (is_clear and pairs >= _FEWEST_PAIRS) or time.monotonic() > deadline:
            break
    return result


def judge(baseline: Tally, candidate: Tally, terms: Terms) -> Result:
    def seconds(tally: Tally, metric: str) -> list[float]:
        if metric == "first-run" and not terms.same_files:
            # A mapped weight is read when a run first needs it. That work has only moved.
            return list(map(add, tally.seconds["load"], tally.seconds[metric]))
        return tally.seconds[metric]

    metrics = {
        metric: compare_samples(
            seconds(baseline, metric),
            seconds(candidate, metric),
            terms.margin_for(metric),
            terms.comparisons,
        )
        for metric in METRICS
    }
    return Result(metrics, *(statistics.median_low(t.peaks) for t in (baseline, candidate)))
