"""The figures that `onnxruntime_perf_test` prints, for one model in a process of its own."""

import inspect
import math
import time
from dataclasses import dataclass, replace
from functools import cached_property

from ort_roundtrip.engine.opening import Subject
from ort_roundtrip.engine.recorder import PRELUDE
from ort_roundtrip.measure import probes
from ort_roundtrip.runtime.worker import Worker

# Runs are asked for in batches, so that the time-out is for a hang and not for a long -t or -r.
_BATCH_SECONDS = 1.0
_START = "started = time.perf_counter()"


@dataclass(frozen=True)
class Loop:
    """Run until either limit is reached."""

    times: float = math.inf
    seconds: float = math.inf


@dataclass(frozen=True)
class Figures:
    """Sizes are in bytes, and times in seconds by the wall clock."""

    size: int
    creation: float
    peak_memory: int = 0
    first_run: float | None = None
    # Of the runs after the first, in their order.
    latencies: tuple[float, ...] = ()
    # The share of all the machine's cores that those runs kept busy.
    cpu_share: float = 0.0

    @property
    def average(self) -> float:
        return sum(self.latencies) / len(self.latencies)

    def percentile(self, share: float) -> float:
        return self._ordered[min(int(len(self.latencies) * share), len(self.latencies) - 1)]

    @cached_property
    def _ordered(self) -> list[float]:
        return sorted(self.latencies)


def take_figures(subject: Subject, loop: Loop | None) -> Figures:
    """Measure one session. With no `loop`, stop after creating it."""
    opening, stage, timeout = subject.opening(_START), subject.stage, subject.timeout
    with Worker(subject.runtime.interpreter) as worker:
        worker.call(f"{PRELUDE}\n{inspect.getsource(probes)}", timeout, feed=subject.feed)
        creating = "\n".join([*opening, "result = time.perf_counter() - started"])
        size = sum(path.stat().st_size for path in stage.files)
        figures = Figures(size, worker.call(creating, timeout, given=str(stage.path)))
        if loop:
            worker.call("action = runner(session, feed, run)", timeout)
            (first_run,) = _latencies(worker, Loop(times=1), timeout)
            worker.call("cpu_share = cpu_meter()", timeout)
            latencies = tuple(_latencies(worker, loop, timeout))
            share = worker.call("result = cpu_share()", timeout)
            figures = replace(figures, first_run=first_run, latencies=latencies, cpu_share=share)
        return replace(figures, peak_memory=worker.call("result = peak_memory()", timeout))


def _latencies(worker: Worker, loop: Loop, timeout: float) -> list[float]:
    found: list[float] = []
    end = time.monotonic() + loop.seconds
    while not found or (len(found) < loop.times and time.monotonic() < end):
        found += worker.call(
            "result = latencies(action, times, seconds)",
            timeout + _BATCH_SECONDS,
            times=loop.times - len(found),
            seconds=min(end - time.monotonic(), _BATCH_SECONDS),
        )
    return found
