"""Judge one session's speed against another's, side by side.

Twin workers take turns on one core, in shuffled order, so that whatever else the machine is
doing slows both alike. Times are the worker's CPU time, which leaves out waiting for that core.
"""

import math
import os
import random
import statistics
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal

from ort_roundtrip.runtime.environments import Interpreter
from ort_roundtrip.runtime.worker import Worker

Verdict = Literal["same", "slower", "faster", "inconclusive"]
METRICS = ("load", "first-run", "run")

# A ratio counts only beyond this, on either side of 1.
MARGIN = 1.25
_FALSE_ALARM_RATE = 0.01
_ROUNDS = 12
# With fewer, even ratios that all agree could be chance.
_FEWEST_TO_JUDGE = 8
_MOST_PAIRS = 3
_STEADY_RUNS = 3

_PIN = "hasattr(os, 'sched_setaffinity') and os.sched_setaffinity(0, {core})"
_ROUND = """\
import time
session = None
marks = [time.process_time()]
{opening}
for _ in range({runs}):
    marks.append(time.process_time())
    run(session, feed)
marks.append(time.process_time())
spans = np.diff(marks)
result = [spans[0], spans[1], np.median(spans[2:])]
"""


@dataclass(frozen=True)
class Contender:
    interpreter: Interpreter
    # Run once with `values` in scope, which include the inputs, as `feed`.
    prelude: str
    values: dict[str, Any]
    # Lines that set `session`.
    opening: Sequence[str]


@dataclass(frozen=True)
class Comparison:
    """The candidate's time over the baseline's: the median of paired rounds, and its interval."""

    ratio: float
    low: float
    high: float
    baseline_seconds: tuple[float, ...]
    candidate_seconds: tuple[float, ...]

    @property
    def verdict(self) -> Verdict:
        if len(self.baseline_seconds) < _FEWEST_TO_JUDGE:
            return "inconclusive"
        if self.low > MARGIN:
            return "slower"
        if self.high < 1 / MARGIN:
            return "faster"
        return "same" if self.high <= MARGIN else "inconclusive"


def compare_samples(baseline: Sequence[float], candidate: Sequence[float]) -> Comparison:
    # A coarse clock, as on Windows, can read 0.
    ratios = sorted((c + 1e-9) / (b + 1e-9) for b, c in zip(baseline, candidate, strict=True))
    count, outside = len(ratios), 0
    # The sign test's interval for a median, which assumes nothing about the noise.
    while sum(math.comb(count, k) for k in range(outside + 2)) <= 2**count * _FALSE_ALARM_RATE / 2:
        outside += 1
    low, high = ratios[outside], ratios[-1 - outside]
    return Comparison(statistics.median(ratios), low, high, tuple(baseline), tuple(candidate))


def race(
    baseline: Contender, candidate: Contender, timeout: float, seconds: float = math.inf
) -> dict[str, Comparison]:
    """Each metric's comparison. Only a clear, harmless answer or `seconds` ends it early."""
    deadline = time.monotonic() + seconds
    rounds: tuple[list[list[float]], list[list[float]]] = ([], [])
    for _ in range(_MOST_PAIRS):
        _race_one_pair((baseline, candidate), rounds, timeout, deadline)
        compared = {
            metric: compare_samples(*([times[index] for times in side] for side in rounds))
            for index, metric in enumerate(METRICS)
        }
        is_clear = all(each.verdict in ("same", "faster") for each in compared.values())
        if is_clear or time.monotonic() > deadline:
            break
    return compared


def _race_one_pair(
    contenders: Sequence[Contender],
    rounds: Sequence[list[list[float]]],
    timeout: float,
    deadline: float,
) -> None:
    """In new processes, because what a process did before changes how fast it allocates."""
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else [0]
    pin = _PIN.format(core={random.choice(cores)})
    with ExitStack() as stack:
        lanes = []
        for contender, times in zip(contenders, rounds, strict=True):
            worker = Worker(contender.interpreter)
            stack.callback(worker.stop)
            script = _ROUND.format(opening="\n".join(contender.opening), runs=1 + _STEADY_RUNS)
            # The first round warms up, and is not counted.
            worker.call(f"{pin}\n{contender.prelude}\n{script}", timeout, **contender.values)
            lanes.append((worker, script, times))
        for _ in range(_ROUNDS):
            for worker, script, times in random.sample(lanes, len(lanes)):
                times.append(worker.call(script, timeout))
            if time.monotonic() > deadline:
                return
