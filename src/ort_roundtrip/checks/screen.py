"""Run a small case in one request, to tell those that plainly pass from the rest.

Its files, audits and round trips would take three times as long as its sessions do. Whatever is in
any doubt here is run again as any case is.
"""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from ort_roundtrip.checks.compare import differences
from ort_roundtrip.engine.opening import opening_script, options_script
from ort_roundtrip.engine.record import Runtimes
from ort_roundtrip.engine.recorder import PRELUDE
from ort_roundtrip.engine.source import Source, source_of
from ort_roundtrip.runtime.passes import LOG_PASSES, fired
from ort_roundtrip.runtime.runtime import Runtime
from ort_roundtrip.runtime.worker import Worker, WorkerFault
from ort_roundtrip.values.arrays import Feed, Outputs
from ort_roundtrip.values.case import Case, Options
from ort_roundtrip.values.steps import Reload

_RUN = """\
result = []
try:
    for script in scripts:
        given = model.tobytes()
        exec(compiled(script))
        result.append(run(session, feed))
except Exception:
    pass
session = None
"""
_QUIET = "ort.set_default_logger_severity(4)"


class Screened(NamedTuple):
    source: Source
    # None if it needs a full run. An invalid case fails with the optimizer off, on both runtimes.
    status: Literal["passed", "invalid"] | None
    passes: frozenset[str] = frozenset()


class _Seen(NamedTuple):
    # The outputs of each session, up to the first that raised. None after a crash or a hang.
    runs: list[Outputs] | None
    passes: frozenset[str] = frozenset()


def screen(cases: Sequence[Case], runtimes: Runtimes, listens: bool) -> dict[Case, Screened]:
    """Screen the cases that have no steps and are not held to the reference.

    Their passes are known only if it `listens` to ORT's log, which doubles a session's time.
    """
    is_cpu = runtimes.runtime.provider.is_cpu
    sources = {
        case: source_of(case, runtimes.newest_opset) for case in cases if is_cpu and not case.steps
    }
    sources = {case: source for case, source in sources.items() if not source.oracle.is_valid}
    feeds = {case: source.feeds(Reload().sizes[0]) for case, source in sources.items()}

    def run_all(runtime: Runtime) -> list[_Seen]:
        return [
            _run(case, source, feeds[case], runtime, runtimes.trial_timeout, listens)
            for case, source in sources.items()
        ]

    with ThreadPoolExecutor(1) as beside:
        theirs = beside.submit(run_all, runtimes.baseline) if runtimes.are_two else None
        ours = run_all(runtimes.runtime)
        pairs = zip(ours, theirs.result() if theirs else ours, strict=True)
    return {
        case: Screened(source, _status(seen.runs, other.runs), seen.passes)
        for (case, source), (seen, other) in zip(sources.items(), pairs, strict=True)
    }


def _run(
    case: Case, source: Source, feed: Feed, on: Runtime, timeout: float, listens: bool
) -> _Seen:
    def script(options: Options, logging: str) -> str:
        return "\n".join([logging, *opening_script(on.provider, options, options_script(options))])

    control = replace(case.options, level="off", **source.oracle.control)
    scripts = [script(control, _QUIET), script(case.options, LOG_PASSES if listens else _QUIET)]
    model = np.frombuffer(source.model.SerializeToString(), np.uint8)
    try:
        runs = on.worker.call(
            PRELUDE + _RUN, timeout, True, scripts=scripts, model=model, feed=feed
        )
    except WorkerFault:
        return _Seen(None)
    return _Seen(runs, frozenset(fired(on.worker.log()) if listens else ()))


def _status(
    ours: list[Outputs] | None, theirs: list[Outputs] | None
) -> Literal["passed", "invalid"] | None:
    if ours == [] and theirs == []:
        return "invalid"
    if not ours or not theirs or len(ours) < 2 or len(theirs) < 2:
        return None
    return None if differences(ours[0], ours[1]) or differences(theirs[1], ours[1]) else "passed"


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
