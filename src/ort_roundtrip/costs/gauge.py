"""Take a model's costs in a worker: the time and memory of a load and a run, and what is saved."""

import inspect
import textwrap
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from ort_roundtrip.engine.recorder import PRELUDE
from ort_roundtrip.engine.sessions import config_line, opening_script, options_script
from ort_roundtrip.engine.source import Feed
from ort_roundtrip.runtime import meter
from ort_roundtrip.runtime.runtime import Runtime, smallest_model
from ort_roundtrip.runtime.worker import Worker, WorkerFault
from ort_roundtrip.scratch import scratch_folder
from ort_roundtrip.storage.reader import read_model
from ort_roundtrip.storage.tensors import is_external, span_of
from ort_roundtrip.storage.walk import bodies, held_tensors
from ort_roundtrip.values.case import Options

TIMES = ("load", "run")
MEMORY = ("load-memory", "run-memory")
SAVED = ("saved-bytes", "nodes")
SIZES = (*MEMORY, *SAVED)

# By metric: seconds, bytes or a count.
Costs = dict[str, float]

_RUN_SECONDS = 0.0006
_SAVED_DATA = "saved-by-gauge.data"
_STORED_ARRAY = """
import functools

@functools.lru_cache(maxsize=64)
def stored_array(path):
    array = np.load(path)
    return array.astype(object) if array.dtype.kind == 'U' else array
"""
_FEED = "feed = {**feed, **{name: stored_array(path) for name, path in stored.items()}}"
_TAKE = """\
action_of = (lambda session: bare_runner(session, feed, run)) if runs else None
result = take_costs(opener, action_of, clock, seconds)"""


@dataclass(frozen=True)
class Loadable:
    """A model on disk, and how to open and run it."""

    path: Path
    options: Options
    # Arrays, or .npy files, which a worker reads once for all the models that share them.
    feed: Feed | dict[str, Path]
    # Lines that add to `options`.
    overrides: tuple[str, ...] = ()


class Gauge:
    """A worker of its own, in which the cost of each model is growth over the idle process."""

    def __init__(self, runtime: Runtime, timeout: float) -> None:
        self.runtime, self._timeout = runtime, timeout
        self._worker = Worker(runtime.interpreter)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.stop()

    def stop(self) -> None:
        self._worker.stop()

    def take(self, model: Loadable, metrics: Collection[str]) -> Costs:
        """Those that can be had: a model that ORT does not save has no `saved-bytes` or `nodes`."""
        costs: Costs = {}
        if set(metrics) - set(SAVED):
            if not meter.CAN_RESET_PEAK and set(metrics) <= set(SIZES):
                self._worker.stop()
            runs = any(metric.startswith("run") for metric in metrics)
            seconds = _RUN_SECONDS if "run" in metrics else 0
            costs = self.call(model, _TAKE, runs=runs, seconds=seconds)
        if set(metrics) & set(SAVED) and "step=save" not in self.runtime.provider.limits:
            with suppress(WorkerFault):
                costs |= self._saved(model)
        return {metric: max(costs[metric], 0) for metric in metrics if metric in costs}

    def call(self, model: Loadable, script: str, *more_options: str, **values: Any) -> Any:
        """Run `script`, in which `opener()` gives a session."""
        if not self._worker.is_running:
            self._start()
        lines = [*options_script(model.options), *model.overrides, *more_options]
        opener = opener_script(self.runtime, model.options, lines)
        values["stored"] = {k: str(v) for k, v in model.feed.items() if isinstance(v, Path)}
        values["feed"] = {k: v for k, v in model.feed.items() if not isinstance(v, Path)}
        script = "\n".join([opener, _FEED, script])
        return self._worker.call(script, self._timeout, given=str(model.path), **values)

    def log(self) -> str:
        return self._worker.log()

    def _start(self) -> None:
        # The first session of a process sets up what all the later ones share.
        opener = opener_script(self.runtime, Options(), options_script(Options()))
        warming = "given = given.tobytes()\nrun(opener(), {'x': np.ones((2, 2), 'float32')})"
        parts = [PRELUDE, inspect.getsource(meter), _STORED_ARRAY, opener, warming]
        script = "\n".join([*parts, "clock = own_clock()", "page_in_code()"])
        self._worker.call(script, self._timeout, given=smallest_model())

    def _saved(self, model: Loadable) -> Costs:
        with scratch_folder("saved") as folder:
            path = folder / "model.onnx"
            self.call(replace(model, feed={}), "opener()", *SAVING, saved=str(path))
            saved, size = read_model(path), sum(file.stat().st_size for file in folder.iterdir())
        spans = [span_of(held.tensor) for held in held_tensors(saved) if is_external(held.tensor)]
        # Some releases leave some weights in the source's data file.
        size += sum(length for location, _, length in spans if location != _SAVED_DATA)
        return {"saved-bytes": size, "nodes": sum(len(body.node) for body in bodies(saved))}


# Lines that have a session save its model to the path `saved`.
SAVING = (
    "options.optimized_model_filepath = saved",
    config_line("session.optimized_model_external_initializers_file_name", _SAVED_DATA),
)


def opener_script(runtime: Runtime, options: Options, loading: list[str]) -> str:
    lines = [*opening_script(runtime.provider, options, loading), "return session"]
    return "def opener():\n" + textwrap.indent("\n".join(lines), "    ")


def footprint(
    runtime: Runtime, model: Loadable, timeout: float, metrics: Collection[str] = SIZES
) -> dict[str, int]:
    """The costs that need no stopwatch, from a fresh worker. A failed load raises WorkerFault."""
    with Gauge(runtime, timeout) as gauge:
        return {metric: int(value) for metric, value in gauge.take(model, metrics).items()}
