"""Run many mutants in one request, to tell those that plainly pass from the rest.

A mutant with no steps is two small sessions, and its files and round trips would take three times
as long as those. Whatever is in any doubt here is run again as any case is.
"""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ort_roundtrip.engine.compare import Tolerance, first_difference
from ort_roundtrip.engine.record import Runtimes
from ort_roundtrip.engine.sessions import opening_script, options_script
from ort_roundtrip.engine.source import Source, source_of
from ort_roundtrip.engine.steps.baseline import control_options
from ort_roundtrip.engine.tolerance import usual_tolerance
from ort_roundtrip.runtime.passes import LOG_PASSES, fired
from ort_roundtrip.runtime.releases import newest_opset
from ort_roundtrip.runtime.worker import Worker, WorkerFault
from ort_roundtrip.values.case import Case, Options
from ort_roundtrip.values.steps import Reload

_DIVIDER = "=== next case"
_RUN_ALL = f"""\
import onnxruntime as ort

result = []
for model, feed, control, baseline in batch:
    os.write(2, b'{_DIVIDER}')
    given, outputs = model.tobytes(), []
    try:
        ort.set_default_logger_severity(4)
        exec(compiled(control))
        outputs.append(run(session, feed))
        if listens:
            {LOG_PASSES}
        exec(compiled(baseline))
        outputs.append(run(session, feed))
    except Exception:
        pass
    session = None
    result.append(outputs)
"""


class Screened(NamedTuple):
    source: Source
    # False if it fails with the optimizer off.
    is_valid: bool
    passes: frozenset[str]


def screen(cases: Sequence[Case], runtimes: Runtimes, listens: bool) -> dict[Case, Screened]:
    """Those with no steps that are invalid, or give the control's outputs. After a crash, none.

    Their passes are known only if it `listens` to ORT's log, which doubles a session's time.
    """
    runtime = runtimes.runtime
    cases = [case for case in cases if not case.steps and runtime.provider.is_cpu]

    def script(options: Options) -> str:
        return "\n".join(opening_script(runtime.provider, options, options_script(options)))

    opset = min(newest_opset(each.version) for each in (runtime, runtimes.baseline))
    sources = [source_of(case, opset) for case in cases]
    batch = [
        (
            np.frombuffer(source.model.SerializeToString(), np.uint8),
            source.feeds(Reload().sizes[0]),
            script(control_options(case)),
            script(case.options),
        )
        for case, source in zip(cases, sources, strict=True)
    ]
    if not batch:
        return {}
    try:
        timeout = runtimes.trial_timeout
        results = runtime.worker.call(_RUN_ALL, timeout, reset=True, batch=batch, listens=listens)
    except WorkerFault:
        return {}
    logs = runtime.worker.log().split(_DIVIDER)[1:]
    return {
        case: Screened(source, bool(outputs), frozenset(fired(log)))
        for case, source, outputs, log in zip(cases, sources, results, logs, strict=True)
        if not outputs or _agree(outputs)
    }


class Screener:
    """Screens in a process of its own, so that a second core can work ahead of a search."""

    def __init__(self, runtimes: Runtimes) -> None:
        self._worker = Worker(runtimes.runtime.interpreter)
        self._runtimes = replace(runtimes, runtime=replace(runtimes.runtime, worker=self._worker))
        self._thread = ThreadPoolExecutor(1)

    def begin(self, cases: Sequence[Case], listens: bool) -> Future[dict[Case, Screened]]:
        return self._thread.submit(screen, cases, self._runtimes, listens)

    def stop_worker(self) -> None:
        """Once it has done what it began. The next batch gets a fresh one."""
        self._thread.submit(self._worker.stop)

    def close(self) -> None:
        self.stop_worker()
        self._thread.shutdown()


def _agree(outputs: list[Any]) -> bool:
    return len(outputs) == 2 and not first_difference(
        outputs[0], outputs[1], lambda _, want: Tolerance(usual_tolerance(want.dtype))
    )
