"""The means by which one step drives the worker, and notes what it did."""

import inspect
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ort_roundtrip.engine.record import Record, StepRecord
from ort_roundtrip.engine.stage import Stage
from ort_roundtrip.runtime.callers import run_served
from ort_roundtrip.runtime.passes import fired
from ort_roundtrip.runtime.runtime import Runtime
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.values.arrays import Outputs, Sizes
from ort_roundtrip.values.steps import FixShapes, Step

PRELUDE = """\
import onnxruntime as ort


def at(*parts):
    return os.path.join(root, *parts)
"""


def ask(record: Record, script: str, on: Runtime | None = None, **values: Any) -> Any:
    """Run lines that a standalone script has no use for."""
    # A generated graph that may be invalid is put aside if its control hangs.
    is_trial = record.oracle.is_generated and not record.oracle.is_valid and not record.steps
    timeout = record.runtimes.trial_timeout if is_trial else record.timeout
    values.setdefault("root", str(record.root))
    return (on or record.runtime).worker.call(script, timeout, **values)


def calling(caller: Callable[..., Any], *arguments: object) -> list[str]:
    """Return lines that set `outputs` with one of the functions of runtime/callers.py."""
    spelled = ", ".join(map(str, arguments))
    return [inspect.getsource(caller), f"outputs = {caller.__name__}(session, feeds, {spelled})"]


class Refused(Exception):
    """A step cannot take this model, which is no fault unless the baseline runtime's can."""

    def __init__(self, excuse: str, fault: WorkerFault) -> None:
        super().__init__(excuse)
        self.fault = fault


class Recorder:
    def __init__(self, record: Record, name: str, step: Step | None = None) -> None:
        self.record, self._name, self._step = record, name, step
        self.runtime = record.runtime
        self.read = record.dynamic if isinstance(step, FixShapes) else record.stage
        self.written: Stage | None = None
        # What scripts know as `root`. A reload has the stage's folder somewhere else.
        self.root = record.root
        self.outputs: list[tuple[Sizes, Outputs]] = []
        self.input_shapes: dict[str, list[object]] = {}
        self.ran_on: dict[str, int] | None = None
        self.has_loaded = False
        self._lines: list[str] = []
        self._passes: set[str] = set()
        self._started = time.monotonic()

    def new_path(self, name: str = "model.onnx") -> Path:
        """A place for this step's model, in a folder that does not exist yet."""
        return self.record.root / f"{self.record.steps_begun + 1}-{self._name}" / name

    def ask(self, script: str, **values: Any) -> Any:
        return ask(self.record, script, self.runtime, root=str(self.root), **values)

    def run(self, *lines: str) -> Any:
        """Run lines in the worker, and keep them for the standalone script."""
        self._lines += lines
        try:
            return self.ask("\n".join(lines))
        finally:
            if self.runtime.worker.is_running:
                self._passes |= fired(self.runtime.worker.log())

    def run_feeds(self, opening: Sequence[str], points: Sequence[Sizes]) -> None:
        """Open a session, and run it on each set of inputs in turn."""
        self.keep_outputs(*opening, *self.running(self.indices(points)))
        if self.record.oracle.cache and not self.record.steps:
            feeds = dict(zip(self.record.feeds, self.ask("result = feeds"), strict=True))
            self.record = replace(self.record, feeds=feeds)

    def running(self, indices: Sequence[int]) -> list[str]:
        """Return lines that set `outputs`. The control's caches become part of the case's feeds."""
        if cache := self.record.oracle.cache:
            return calling(run_served, indices, cache, not self.record.steps)
        return [f"outputs = {self.runs(indices)}"]

    def runs(self, indices: Sequence[int], session: str = "session") -> str:
        """The expression that runs a session on these of a script's `feeds`."""
        call = f"run({session}, feeds[i]{', widen=True' if self.record.source.widened else ''})"
        return f"[(i, {call}) for i in {indices}]"

    def indices(self, points: Sequence[Sizes]) -> list[int]:
        """Return the place of each set of sizes in a script's `feeds`."""
        return [list(self.record.feeds).index(sizes) for sizes in points]

    def keep_outputs(self, *lines: str) -> None:
        """Run lines that set `outputs`, to a pair of an index and the outputs for each run."""
        known = list(self.record.feeds)
        self.outputs += [(known[i], outputs) for i, outputs in self.run(*lines, "result = outputs")]

    def wrote(self, path: Path, **changes: Any) -> Stage:
        """The next stage, written by our own code. A script starts from its bytes."""
        self.written = replace(self.read, path=path, start=path.parent, script=(), **changes)
        return self.written

    def scripted(self, path: Path, **changes: Any) -> Stage:
        """The next stage, written by the lines that this step ran."""
        script, self._lines = (*self.read.script, *self._lines), []
        self.written = replace(self.read, path=path, script=script, **changes)
        return self.written

    def finished(self) -> Record:
        return self.record.then(
            StepRecord(
                self._name,
                self.read,
                self._step,
                self.written,
                tuple(self._lines),
                frozenset(self._passes),
                tuple(self.outputs),
                self.input_shapes,
                self.ran_on,
                self.has_loaded,
                seconds=time.monotonic() - self._started,
            )
        )
