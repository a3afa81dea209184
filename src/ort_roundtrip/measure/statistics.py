"""From paired times to a ratio, its interval and a verdict; and from two sizes to a verdict."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ort_roundtrip.values.outcome import Against
from ort_roundtrip.values.rows import SizeRow

TimeVerdict = Literal["same", "slower", "faster", "inconclusive"]
SizeVerdict = Literal["same", "larger", "smaller"]

# A size is larger only if it is so by both this ratio and this amount. The heap's own bookkeeping
# moves memory by some hundred kilobytes, and a saved tensor is padded to a page.
SIZE_MARGINS = {
    "load-memory": (1.25, 2 << 20),
    "run-memory": (1.25, 2 << 20),
    "saved-bytes": (1.1, 1 << 17),
    "nodes": (1.0, 1),
}

# The chance that any one of a run's intervals misses its true ratio.
_RISK_PER_RUN = 0.05


@dataclass(frozen=True)
class Comparison:
    """The candidate's time over the baseline's: the median of paired rounds, and its interval."""

    ratio: float
    low: float
    high: float
    # The largest ratio that counts as the same.
    margin: float
    verdict: TimeVerdict
    baseline_seconds: tuple[float, ...]
    candidate_seconds: tuple[float, ...]


def compare_samples(
    baseline: Sequence[float], candidate: Sequence[float], margin: float, comparisons: int = 1
) -> Comparison:
    """The more `comparisons` a run makes, the wider each interval."""
    # A coarse clock can read 0.
    ratios = sorted((c + 1e-9) / (b + 1e-9) for b, c in zip(baseline, candidate, strict=True))
    depth = _depth_of_interval(len(ratios), _RISK_PER_RUN / comparisons)
    ratio, low, high = statistics.median(ratios), ratios[depth or 0], ratios[-1 - (depth or 0)]
    verdict: TimeVerdict
    if depth is None or low <= margin < high:
        verdict = "inconclusive"
    elif low > margin:
        verdict = "slower"
    else:
        verdict = "faster" if high < 1 and ratio < 1 / margin else "same"
    return Comparison(ratio, low, high, margin, verdict, tuple(baseline), tuple(candidate))


def _depth_of_interval(count: int, risk: float) -> int | None:
    """Return how many ratios lie outside each end, or None if even all agreeing could be chance.

    This is the sign test's interval for a median, which assumes no shape of the noise.
    """
    tail = 0
    for outside in range(count):
        tail += math.comb(count, outside)
        if 2 * tail / 2**count > risk:
            return outside - 1 if outside else None
    return None


def size_verdict(metric: str, baseline: float, candidate: float) -> SizeVerdict:
    if is_larger(metric, baseline, candidate):
        return "larger"
    return "smaller" if is_larger(metric, candidate, baseline) else "same"


def is_larger(metric: str, baseline: float, candidate: float) -> bool:
    ratio, least = SIZE_MARGINS[metric]
    return candidate > baseline * ratio and candidate - baseline >= least


def size_ratio(metric: str, baseline: float, candidate: float) -> float:
    if metric == "nodes" and not baseline:
        return candidate + 1
    # A model that needs next to no memory must not make the ratio endless.
    least = SIZE_MARGINS[metric][1] // 8 if metric.endswith("memory") else 1
    return max(candidate, least) / max(baseline, least)


def size_row(name: str, against: Against, metric: str, baseline: float, value: float) -> SizeRow:
    ratio, verdict = size_ratio(metric, baseline, value), size_verdict(metric, baseline, value)
    return SizeRow(name, against, metric, verdict, round(ratio, 3), int(value), int(baseline))
