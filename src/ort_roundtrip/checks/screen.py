"""Run a small case in one request, to tell those that plainly pass from the rest.

Its files, audits and round trips would take three times as long as its sessions do. Whatever is in
any doubt here is run again as any case is.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx

from ort_roundtrip.checks.compare import differences
from ort_roundtrip.engine.opening import opening_script, options_script
from ort_roundtrip.engine.record import Runtimes
from ort_roundtrip.engine.recorder import PRELUDE
from ort_roundtrip.engine.serving import REUSE_FREED_MEMORY, THREADS
from ort_roundtrip.engine.source import Source, source_of
from ort_roundtrip.errors import Unsupported
from ort_roundtrip.runtime.callers import run_and_keep
from ort_roundtrip.runtime.passes import LOG_PASSES, fired
from ort_roundtrip.runtime.runtime import Runtime
from ort_roundtrip.runtime.worker import Worker, WorkerFault
from ort_roundtrip.scratch import scratch_folder
from ort_roundtrip.shapes.dimensions import fix_trusting_names
from ort_roundtrip.storage.writer import write_external
from ort_roundtrip.values.arrays import Feed, Outputs
from ort_roundtrip.values.case import Case, Options
from ort_roundtrip.values.steps import Externalize, FixShapes, OrtSave, Reload, Step

# The steps that the screen can take. It audits no file, so they suit cases that are about values.
SCREENED_STEPS: tuple[tuple[Step, ...], ...] = (
    (Externalize(threshold=0, attributes=True), FixShapes()),
    (FixShapes(), OrtSave()),
    (FixShapes(), OrtSave("ort")),
)
SCREENED_RELOADS = (Reload(threads="several"), Reload(run="kept-outputs"))

_RUN = """\
result = []
for script in scripts:
    given = model.tobytes()
    exec(compiled(script))
session = None
"""
_QUIET = "ort.set_default_logger_severity(4)"
_PLAIN = "result.append(run(session, feed))"
_KEEPING = [
    inspect.getsource(run_and_keep),
    "result += [outputs for _, outputs in run_and_keep(session, [feed], [0])]",
    REUSE_FREED_MEMORY,
]

# An invalid case fails with the optimizer off on both runtimes, and a new one only on the baseline.
Status = Literal["passed", "new", "invalid"]
# The outputs of each run, the control's first, and then None if a session raised or crashed.
_Runs = list[Outputs | None]


class Screened(NamedTuple):
    source: Source
    # None if it needs a full run.
    status: Status | None
    passes: frozenset[str] = frozenset()


def screen(cases: Sequence[Case], runtimes: Runtimes, listens: bool) -> dict[Case, Screened]:
    """Screen the cases whose steps it can take, and that are not held to the reference.

    Their passes are known only if it `listens` to ORT's log, which doubles a session's time.
    """
    taken = filter(_can_take, cases if runtimes.runtime.provider.is_cpu else ())
    sources = {case: source_of(case, runtimes.newest_opset) for case in taken}
    sources = {case: source for case, source in sources.items() if not source.oracle.is_valid}
    inputs: dict[Case, dict[str, Any]] = {
        case: {
            "model": np.frombuffer(source.model.SerializeToString(), np.uint8),
            "feed": source.feeds(Reload().sizes[0]),
        }
        for case, source in sources.items()
    }

    def run(case: Case, on: Runtime, later: Callable[[], Iterable[str]]) -> _Runs:
        control = replace(case.options, level="off", **sources[case].oracle.control)
        runs, call = _Runs(), partial(on.worker.call, PRELUDE + _RUN, runtimes.trial_timeout)
        try:
            runs += call(True, scripts=[_session(on, control, [], [_PLAIN])], **inputs[case])
            if scripts := list(later()):
                runs += call(scripts=scripts, stored=str(paths[case]))
        except (WorkerFault, Unsupported):
            runs.append(None)
        return runs

    def ours(case: Case) -> tuple[_Runs, frozenset[str]]:
        on = runtimes.runtime

        def later() -> Iterable[str]:
            if not case.steps:
                return [_session(on, case.options, [LOG_PASSES] * listens, [_PLAIN])]
            _store(case, sources[case].model, inputs[case]["feed"], paths[case])
            return _sessions_of_steps(case, on)

        runs = run(case, on, later)
        return runs, frozenset(fired(on.worker.log()) if listens and runs[-1] else ())

    def theirs(case: Case) -> _Runs:
        # A single operator's control is enough. A pattern may be meant to round otherwise.
        optimized = [_session(runtimes.baseline, case.options, [], [_PLAIN])] * (not case.steps)
        return run(case, runtimes.baseline, lambda: optimized)

    with ThreadPoolExecutor(1) as beside, scratch_folder("screen") as folder:
        paths = {case: folder / f"{at}.onnx" for at, case in enumerate(sources)}
        others = beside.map(theirs, sources) if runtimes.are_two else repeat(None)
        seen = {case: ours(case) for case in sources}
        return {
            case: Screened(sources[case], _status(runs, other, bool(case.steps)), passes)
            for (case, (runs, passes)), other in zip(seen.items(), others, strict=False)
        }


def _can_take(case: Case) -> bool:
    return not case.steps or (
        case.steps[:-1] in SCREENED_STEPS and case.steps[-1] in SCREENED_RELOADS
    )


def _session(on: Runtime, options: Options, loading: Sequence[str], using: Sequence[str]) -> str:
    loading = [_QUIET, *options_script(options), *loading]
    return "\n".join([*opening_script(on.provider, options, loading), *using])


def _store(case: Case, model: onnx.ModelProto, feed: Feed, path: Path) -> None:
    """Write the model with fixed shapes, and with external data if the case has that."""
    model = deepcopy(model)
    fix_trusting_names(model, {name: array.shape for name, array in feed.items()})
    if isinstance(layout := case.steps[0], Externalize):
        write_external(model, path.parent, path, replace(layout, data_file=f"{path.stem}.data"))
    else:
        path.write_bytes(model.SerializeToString())


def _sessions_of_steps(case: Case, on: Runtime) -> Iterator[str]:
    *_, last, reload = case.steps
    assert isinstance(reload, Reload)
    given = "given = stored"
    if isinstance(last, OrtSave):
        saved = f"stored + '.saved.{last.format}'"
        yield _session(on, case.options, [given, f"options.optimized_model_filepath = {saved}"], [])
        given = f"given = {saved}"
    using = [_PLAIN] if reload.run == Reload.run else _KEEPING
    yield _session(on, case.options, [given, *THREADS[reload.threads]], using)


def _status(ours: _Runs, theirs: _Runs | None, has_steps: bool) -> Status | None:
    control, *later = ours
    if control is None and theirs in (None, [None]):
        return "invalid"
    if control is None or any(each is None or differences(control, each) for each in later):
        return None
    if theirs is None or theirs == [None]:
        return "passed" if theirs is None else "new"
    expected, got = theirs[-1], control if has_steps else later[0]
    return None if expected is None or differences(expected, got or {}) else "passed"


class Screener:
    """Screens in processes of its own, so that a second core can work ahead of a search."""

    def __init__(self, runtimes: Runtimes) -> None:
        own = [replace(each, worker=Worker(each.interpreter)) for each in runtimes.each]
        self._runtimes = replace(runtimes, runtime=own[0], baseline=own[-1])
        self._thread = ThreadPoolExecutor(1)

    def begin(self, cases: Sequence[Case], listens: bool) -> Future[dict[Case, Screened]]:
        return self._thread.submit(screen, cases, self._runtimes, listens)

    def stop_workers(self) -> None:
        """Stop them once they have done what they began. The next batch gets fresh ones."""
        self._thread.submit(self._runtimes.stop_workers)

    def close(self) -> None:
        self.stop_workers()
        self._thread.shutdown()
