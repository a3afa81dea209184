"""Paired rounds between twin workers.

The twins take turns on one core, in shuffled order, so that whatever else the machine is doing
slows both alike.
"""

import inspect
import os
import random
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from ort_roundtrip.runtime import meter
from ort_roundtrip.runtime.environments import Interpreter
from ort_roundtrip.runtime.worker import Worker

METRICS = ("load", "first-run", "run")

_ROUNDS_PER_PAIR = 8
# A machine's speed drifts within tens of milliseconds, so short turns pair best.
_STEADY_TURNS = 3
_LONGEST_TO_REPEAT = 0.05
# On a noisy machine most of a round's error lies between its turns. For a short run, more turns
# cost less than more processes do.
_CAREFUL_TURNS = 9
_LONGEST_FOR_CAREFUL_TURNS = 0.01

_LOAD = """\
session = None
started = clock()
{opening}
loaded = clock()
run(session, feed)
result = [loaded - started, clock() - loaded]
"""


@dataclass(frozen=True)
class Contender:
    interpreter: Interpreter
    # Run once with `values` in scope, which include the inputs, as `feed`.
    prelude: str
    values: dict[str, Any]
    # Lines that set `session`.
    opening: Sequence[str]


@dataclass
class Tally:
    """One contender's seconds in each round, and its peak bytes in each process."""

    seconds: dict[str, list[float]] = field(default_factory=lambda: {m: [] for m in METRICS})
    peaks: list[int] = field(default_factory=list)


class _Lane:
    def __init__(self, contender: Contender, tally: Tally, timeout: float) -> None:
        self.worker, self.tally = Worker(contender.interpreter), tally
        self._contender, self._timeout = contender, timeout
        self._loading = _LOAD.format(opening="\n".join(contender.opening))

    def start(self) -> None:
        script = f"{self._contender.prelude}\n{inspect.getsource(meter)}\nclock = own_clock()"
        self.worker.call(script, self._timeout, **self._contender.values)

    def warm_up(self, core: int) -> None:
        self.worker.call("settle_on(core)", self._timeout, core=core)
        self.load()
        # Now, because sessions made one after another leave the heap in pieces.
        self.tally.peaks.append(self.worker.call("result = peak_memory()", self._timeout))

    def load(self) -> list[float]:
        """The seconds for a new session, and for its first run."""
        return list(self.worker.call(self._loading, self._timeout))

    def run(self, rewarm: bool) -> float:
        script = f"result = steady_seconds(lambda: run(session, feed), clock, {rewarm})"
        return float(self.worker.call(script, self._timeout))


def race_one_pair(
    contenders: Sequence[Contender],
    tallies: Sequence[Tally],
    timeout: float,
    seconds: float,
    careful: bool,
) -> None:
    """In new processes, because each has a speed of its own, from where its memory happens to lie.

    It adds at least one round to the tallies, and begins no more after `seconds`.
    If `careful`, a round spends longer on the steady run.
    """
    deadline = time.monotonic() + seconds
    core = random.SystemRandom().choice(usable_cores())
    lanes = [_Lane(*each, timeout) for each in zip(contenders, tallies, strict=True)]
    with ExitStack() as stack:
        for lane in lanes:
            stack.callback(lane.worker.stop)
        with ThreadPoolExecutor() as pool:
            list(pool.map(_Lane.start, lanes))
        for lane in _shuffled(lanes):
            lane.warm_up(core)
        for _ in range(_ROUNDS_PER_PAIR):
            _round(lanes, careful)
            if time.monotonic() > deadline:
                return


def usable_cores() -> list[int]:
    if sys.platform == "linux":
        return list(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def _round(lanes: Sequence[_Lane], careful: bool) -> None:
    loads = {lane: lane.load() for lane in _shuffled(lanes)}
    first_run = min(seconds for _, seconds in loads.values())
    is_quick = first_run < _LONGEST_TO_REPEAT
    count = _STEADY_TURNS if is_quick else 1
    if careful and first_run < _LONGEST_FOR_CAREFUL_TURNS:
        count = _CAREFUL_TURNS
    turns = [{lane: lane.run(rewarm=is_quick) for lane in _shuffled(lanes)} for _ in range(count)]
    # The turns share their sessions, so together they are one sample: the middle one.
    turns.sort(key=lambda turn: turn[lanes[1]] / (turn[lanes[0]] + 1e-9))
    middle = turns[len(turns) // 2]
    for lane in lanes:
        for metric, seconds in zip(METRICS, [*loads[lane], middle[lane]], strict=True):
            lane.tally.seconds[metric].append(seconds)


def _shuffled(lanes: Sequence[_Lane]) -> list[_Lane]:
    # Not the module's own generator, which Hypothesis and other plugins seed.
    return random.SystemRandom().sample(lanes, len(lanes))
