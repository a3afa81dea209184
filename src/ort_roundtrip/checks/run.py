"""Take a case through its steps, checking the record after each."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ort_roundtrip.checks.baseline import with_baseline_compared
from ort_roundtrip.checks.layout import layout_failures
from ort_roundtrip.checks.outputs import with_outputs_checked
from ort_roundtrip.checks.user_errors import with_model_blamed
from ort_roundtrip.checks.validity import INVALID, why_undefined
from ort_roundtrip.engine.opening import CLOSE
from ort_roundtrip.engine.record import Failure, Record, Runtimes
from ort_roundtrip.engine.recorder import Recorder, ask
from ort_roundtrip.engine.run import STEPS, begin_in_worker, open_case, performed
from ort_roundtrip.engine.sessions import session_script
from ort_roundtrip.engine.source import Source
from ort_roundtrip.engine.stage import Stage
from ort_roundtrip.engine.steps.untouched import run_untouched
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.storage.tensors import checksum, read_file
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.outcome import CONTROL, OPTIMIZED
from ort_roundtrip.values.steps import Externalize, FixShapes, Tool

Observer = Callable[[Record], None]
_LARGEST_TO_HASH = 1 << 24


@contextmanager
def run_case(
    case: Case,
    runtimes: Runtimes,
    source: Source | None = None,
    observe: Observer = lambda record: None,
    stages: float = math.inf,
) -> Iterator[Record]:
    """Yield the case's record, whose files last until the block ends.

    `observe` sees the untouched model's run, and each step that ends well. The record ends after
    `stages` entries, of which the control is the first.
    """
    with open_case(case, runtimes, source) as record:
        yield record if record.unsupported else _take_steps(record, observe, stages)


def _take_steps(record: Record, observe: Observer, stages: float) -> Record:
    def goes_on() -> bool:
        return not record.unsupported and not record.last.ends_case and len(record.steps) < stages

    begin_in_worker(record)
    options = record.case.options
    record = _checked(Recorder(record, CONTROL), run_untouched, record.control_options)
    if goes_on() and record.has_optimized_run:
        record = _checked(Recorder(record, OPTIMIZED), run_untouched, options)
    is_untouched_done = len(record.steps) > record.has_optimized_run
    is_sound = not record.unsupported and not record.last.failures
    if record.runtimes.are_two and is_untouched_done and is_sound:
        record = with_baseline_compared(record)
    for step in record.case.steps:
        if not goes_on():
            return record
        observe(record)
        if isinstance(step, Externalize | FixShapes | Tool) and any(record.at_failures()):
            # ORT may put up with what it saved. Other tools need not, and would only echo it.
            return record
        record = _checked(Recorder(record, step.tag, step), STEPS[type(step)], step)
    if goes_on():
        observe(record)
    return record


def _checked(recorder: Recorder, perform: Callable[[Recorder, Any], None], how: Any) -> Record:
    before = _fingerprints(recorder.read)
    done = performed(recorder, perform, how)
    # Wrong outputs come before a crash on closing their session.
    record = with_outputs_checked(done.with_failures())
    failures = list(record.last.failures or (_excused(done, f) for f in done.last.failures))
    if not failures and not record.unsupported:
        failures = _in_orts_words(record, list(layout_failures(record)))
    if not any(failure.is_fatal for failure in failures):
        changed = [
            path for path, now in _fingerprints(recorder.read).items() if now != before[path]
        ]
        failures += [
            Failure("bad-layout", f"the step changed {path.name!r}, which it should only read")
            for path in changed[:1]
        ]
    if record.source.stamp:
        record.source.stamp.require_unchanged()
    return record.with_failures(*failures)


def _excused(record: Record, failure: Failure) -> Failure:
    """Give an error or a crash its excuse, if the model is not known to be valid and may not be."""
    if record.oracle.is_valid or failure.excuse:
        return failure
    if record.last.name != CONTROL:
        return replace(failure, excuse=why_undefined(record))
    if not record.oracle.is_generated:
        return with_model_blamed(record, failure)
    return replace(failure, excuse=missing_kernel(failure.message) or INVALID)


def missing_kernel(message: str) -> str | None:
    operator = message.partition("Could not find an implementation for")[2].split()
    return f"no kernel for {operator[0]}" if operator else None


def _in_orts_words(record: Record, failures: list[Failure]) -> list[Failure]:
    """Add ORT's own error on loading a bad layout, since that is what people will search for."""
    try:
        if failures:
            ask(record, "\n".join([*session_script(record, record.stage), CLOSE]))
    except WorkerFault as fault:
        said, is_dead = f"\nOn loading it: {fault}", not record.runtime.worker.is_running
        return [
            replace(f, message=f.message + said, is_fatal=f.is_fatal or is_dead) for f in failures
        ]
    return failures


def _fingerprints(stage: Stage) -> dict[Path, tuple[int, int] | None]:
    def fingerprint(path: Path) -> tuple[int, int] | None:
        if not path.exists():
            return None
        stat = path.stat()
        # A clock's tick is longer than a small step, but not than writing a large file.
        small = stat.st_size <= _LARGEST_TO_HASH
        return stat.st_size, checksum(read_file(path)) if small else stat.st_mtime_ns

    return {path: fingerprint(path) for path in stage.files}


def gets_past(record: Record, failed: Record) -> bool:
    """Return whether another run of a case does well at the stage where `failed` went wrong."""
    count = len(failed.steps)
    if len(record.steps) < count + bool(record.unsupported):
        return False
    # A runtime that leaves a graph unfused has still given the right answer.
    is_of_firing = failed.failure.symptom == "larger"
    there = [f for f in record.steps[count - 1].failures if is_of_firing or f.symptom != "larger"]
    return not any(each.is_fatal or not failed.failure.is_fatal for each in there)
