"""Take a model's costs in a worker: the time and memory of a load and a run, and what is saved."""

import inspect
import textwrap
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ort_roundtrip.engine.opening import Subject
from ort_roundtrip.engine.optimized_graph import optimized_graph
from ort_roundtrip.engine.recorder import PRELUDE
from ort_roundtrip.engine.stage import Stage
from ort_roundtrip.measure import probes
from ort_roundtrip.runtime.runtime import Runtime, smallest_model
from ort_roundtrip.runtime.worker import Worker, WorkerFault
from ort_roundtrip.storage.walk import bodies
from ort_roundtrip.values.case import Options
from ort_roundtrip.values.outcome import SAVED, SIZES

# By metric: seconds, bytes or a count.
Costs = dict[str, float]

_QUICK_RUN_SECONDS = 0.0006
_START_SECONDS = 120
_STORED_ARRAY = """
import functools

@functools.lru_cache(maxsize=64)
def stored_array(path):
    array = np.load(path)
    return array.astype(object) if array.dtype.kind == 'U' else array
"""
_FEED = "feed = {**feed, **{name: stored_array(path) for name, path in stored.items()}}"
_TAKE = """\
action = None
action_of = (lambda session: bare_runner(session, feed, run)) if runs else None
result, action = take_costs(opener, action_of, clock)
if seconds:
    result['run'] = quickest_seconds(action, clock, seconds)
if digests:
    result['digest'] = digest_of(action())
if not keeps:
    action = None"""


class CostMeter:
    """A worker of its own, in which the cost of each model is growth over the idle process."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = replace(runtime, worker=Worker(runtime.interpreter))
        self._timeout: float = _START_SECONDS

    def close(self) -> None:
        """Stop the worker. The next measurement starts a fresh one."""
        self._runtime.worker.stop()

    def take(self, subject: Subject, metrics: Collection[str], keeps: bool = False) -> Costs:
        """Measure one session. If it `keeps` that session, `steady_seconds` can time it further.

        A `run` is the quickest of a few, and a `digest` is one of its outputs. A model that ORT
        does not save has no `saved-bytes` or `nodes`.
        """
        costs: Costs = {}
        if set(metrics) - set(SAVED):
            if not probes.CAN_RESET_PEAK and set(metrics) <= set(SIZES):
                self.close()
            digests = "digest" in metrics
            runs = digests or any("run" in metric for metric in metrics)
            seconds = _QUICK_RUN_SECONDS if "run" in metrics and not keeps else 0
            costs = self.call(
                subject, _TAKE, runs=runs, seconds=seconds, keeps=keeps, digests=digests
            )
        if set(metrics) & set(SAVED) and "step=save" not in self._runtime.provider.limits:
            with suppress(WorkerFault), optimized_graph(self.own(subject)) as graph:
                nodes = sum(len(body.node) for body in bodies(graph.model))
                costs |= {"saved-bytes": graph.saved_bytes, "nodes": nodes}
        return {metric: max(costs[metric], 0) for metric in metrics if metric in costs}

    def steady_seconds(self, rewarm: bool) -> float:
        script = f"result = steady_seconds(action, clock, {rewarm})"
        return float(self._runtime.worker.call(script, self._timeout))

    def settle_on(self, core: int) -> None:
        """Keep the worker on one core until it stops, since cores can differ in speed."""
        self.start()
        self._runtime.worker.call("settle_on(core)", _START_SECONDS, core=core)

    def own(self, subject: Subject) -> Subject:
        """Return the subject as this meter's worker would open it."""
        self.start()
        return replace(subject, runtime=self._runtime)

    def call(self, subject: Subject, script: str, *more_options: str, **values: Any) -> Any:
        """Run `script`, in which `opener()` gives a session and `feed` is its inputs."""
        opener, self._timeout = _opener(self.own(subject), *more_options), subject.timeout
        values["stored"] = {k: str(v) for k, v in subject.feed.items() if isinstance(v, Path)}
        values["feed"] = {k: v for k, v in subject.feed.items() if not isinstance(v, Path)}
        script, path = "\n".join([opener, _FEED, script]), str(subject.stage.path)
        return self._runtime.worker.call(script, subject.timeout, given=path, **values)

    def start(self) -> None:
        if self._runtime.worker.is_running:
            return
        # The first session of a process sets up what all the later ones share.
        opener = _opener(Subject(self._runtime, Stage(Path()), Options(), _START_SECONDS))
        warming = "given = given.tobytes()\nrun(opener(), {'x': np.ones((2, 2), 'float32')})"
        parts = [PRELUDE, inspect.getsource(probes), _STORED_ARRAY, opener, warming]
        script = "\n".join([*parts, "clock = own_clock()", "page_in_code()"])
        self._runtime.worker.call(script, _START_SECONDS, given=smallest_model())


def _opener(subject: Subject, *more_options: str) -> str:
    lines = [*subject.opening(*more_options), "return session"]
    return "def opener():\n" + textwrap.indent("\n".join(lines), "    ")


def footprints(subjects: Sequence[Subject], metrics: Collection[str] = SIZES) -> list[Costs]:
    """Take the costs that need no stopwatch, of models of one runtime, in a fresh worker."""
    with closing(CostMeter(subjects[0].runtime)) as meter:
        return [meter.take(subject, metrics) for subject in subjects]
