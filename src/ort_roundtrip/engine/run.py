"""Take a case through its steps, and judge what comes of it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ort_roundtrip.engine.baseline import establish_baseline
from ort_roundtrip.engine.source import Sizes, Subject, subject_of
from ort_roundtrip.engine.steps.dump import dump
from ort_roundtrip.engine.steps.fix_shapes import STAYS_DYNAMIC, rewrite
from ort_roundtrip.engine.steps.move import move
from ort_roundtrip.engine.steps.reload import reload
from ort_roundtrip.engine.steps.save import compile_model, externalize, ort_save
from ort_roundtrip.engine.trip import PRELUDE, Fault, Runtimes, Stage, Trip
from ort_roundtrip.errors import InputError, Unsupported
from ort_roundtrip.graphs.features import features_of
from ort_roundtrip.runtime.releases import missing_features, newest_opset
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.scratch import scratch_folder
from ort_roundtrip.storage.tensors import checksum, read_file
from ort_roundtrip.triage.verdict import outcome_of
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.outcome import Outcome
from ort_roundtrip.values.steps import (
    Compile,
    Dump,
    Externalize,
    FixShapes,
    Move,
    OrtSave,
    Reload,
    Step,
)

STEPS: dict[type[Step], Callable[[Trip, Any], Stage]] = {
    Externalize: externalize,
    OrtSave: ort_save,
    Compile: compile_model,
    Dump: dump,
    FixShapes: rewrite,
    Move: move,
    Reload: reload,
}
_PRECEDENCE = ("failed", "known", "unsupported", "passed")
_LARGEST_TO_HASH = 1 << 24


@dataclass(frozen=True)
class Attempt:
    outcome: Outcome
    trip: Trip
    # The script's line that shows the finding, where ORT raises nothing.
    check: str = ""


def run_case(case: Case, runtimes: Runtimes, subject: Subject | None = None) -> Outcome:
    both = (runtimes.runtime, runtimes.baseline)
    was_spoiled = any(runtime.worker in runtimes.suspects for runtime in both)
    with attempt(case, runtimes, subject) as attempted:
        outcome = attempted.outcome
    if was_spoiled and outcome.status == "failed":
        # A known memory error in an earlier case may be all that this is.
        runtimes.stop_workers()
        return run_case(case, runtimes, subject)
    for runtime in both:
        if runtimes.ledger.may_spoil_worker(case, runtime.version):
            runtimes.suspects.add(runtime.worker)
    return outcome


@contextmanager
def attempt(case: Case, runtimes: Runtimes, subject: Subject | None = None) -> Iterator[Attempt]:
    """Run the case, and keep its files until the block ends."""
    if not is_well_formed(case.steps):
        raise InputError("After a save in the .ort format, a model can only be moved or reloaded.")
    opset = min(newest_opset(runtime.version) for runtime in (runtimes.runtime, runtimes.baseline))
    subject = subject or subject_of(case, opset)
    with scratch_folder("case") as folder:
        trip = _set_out(case, runtimes, subject, folder.resolve() / "trip")
        yield _attempt(trip, opset)


def _attempt(trip: Trip, newest_opset: int) -> Attempt:
    ending = Outcome()
    try:
        _require_support(trip, newest_opset)
        _travel(trip)
    except Unsupported as reason:
        ending = Outcome(unsupported=str(reason))
    except (Fault, WorkerFault) as fault:
        trip.faults.insert(0, (fault.with_traceback(None), trip))
    # A new finding comes before a known one, which must not hide it.
    attempts = [_judged(then, fault) for fault, then in trip.faults]
    # A cycle, by way of these or a traceback, would keep the models until a full collection.
    trip.faults.clear()
    attempts.append(Attempt(replace(ending, warnings=tuple(trip.warnings)), trip))
    return min(attempts, key=lambda each: _PRECEDENCE.index(each.outcome.status))


def is_well_formed(steps: tuple[Step, ...]) -> bool:
    """Nothing but ORT reads the .ort format, and ORT does not save it again."""
    is_onnx, dynamic_is_onnx = True, None
    for step in steps:
        if isinstance(step, FixShapes):
            is_onnx = dynamic_is_onnx = is_onnx if dynamic_is_onnx is None else dynamic_is_onnx
        if not is_onnx and not isinstance(step, Move | Reload):
            return False
        if isinstance(step, OrtSave):
            is_onnx = step.format == "onnx"
    return True


def _set_out(case: Case, runtimes: Runtimes, subject: Subject, root: Path) -> Trip:
    path = subject.path or root / "source" / "model.onnx"
    (root / "source").mkdir(parents=True)
    if subject.path is None:
        path.write_bytes(subject.model.SerializeToString())
    feeds = {sizes: subject.feeds(sizes) for sizes in _sizes_used(case)}
    return Trip(case, runtimes, subject, root, Stage(path), feeds)


def _sizes_used(case: Case) -> list[Sizes]:
    used: list[Sizes] = []
    is_fixed = False
    for step in case.steps:
        if isinstance(step, FixShapes):
            used.append(step.sizes)
            is_fixed = step.route not in STAYS_DYNAMIC
        elif isinstance(step, Reload) and not is_fixed:
            used += step.sizes
    return used or list(Reload().sizes)


def _require_support(trip: Trip, newest: int) -> None:
    features, limits = features_of(trip.case), trip.runtimes.runtime.provider.limits
    for feature in sorted(features & limits.keys()):
        raise Unsupported(limits[feature])
    version = min(trip.runtimes.runtime.version, trip.runtimes.baseline.version)
    missing = missing_features(trip.runtimes.runtime.version)
    # The baseline needs only what it takes to run the model as it is.
    missing |= {
        f: v for f, v in missing_features(version).items() if f.startswith(("block", "opt"))
    }
    for feature in sorted(features & missing.keys()):
        raise Unsupported(f"{feature} needs ORT {missing[feature]}")
    imports = trip.subject.model.opset_import
    opset = max((entry.version for entry in imports if entry.domain in ("", "ai.onnx")), default=0)
    if opset > newest:
        raise Unsupported(f"the model has opset {opset}, and ORT {version} takes up to {newest}")


def _travel(trip: Trip) -> None:
    runtimes = trip.runtimes
    feeds, source = list(trip.feeds.values()), str(trip.source.path)
    for runtime in (
        [runtimes.runtime]
        if runtimes.baseline is runtimes.runtime
        else [runtimes.runtime, runtimes.baseline]
    ):
        trip.ask(PRELUDE, on=runtime, reset=True, feeds=feeds, source=source)
    try:
        establish_baseline(trip)
    except (Fault, WorkerFault) as fault:
        if runtimes.baseline is runtimes.runtime or not trip.subject.is_generated:
            raise
        raise Unsupported(f"the baseline runtime has a fault here ({fault.symptom})") from None
    runtimes.observe(trip)
    for step in trip.case.steps:
        if trip.faults and isinstance(step, Externalize | FixShapes):
            # ORT may put up with what it saved. Other tools need not, and would only echo it.
            return
        trip.steps_begun += 1
        trip.stage_name, trip.lines, trip.written = step.tag, [], None
        read = (trip.dynamic if isinstance(step, FixShapes) else None) or trip.stage
        before = _fingerprints(read)
        stage = STEPS[type(step)](trip, step)
        for path, fingerprint in _fingerprints(read).items():
            if fingerprint != before[path]:
                raise Fault(
                    "bad-layout", f"the step changed {path.name!r}, which it should only read"
                )
        if stage is not trip.stage:
            trip.previous, trip.stage = read, stage
        runtimes.observe(trip)


def _fingerprints(stage: Stage) -> dict[Path, tuple[int, int] | None]:
    def fingerprint(path: Path) -> tuple[int, int] | None:
        if not path.exists():
            return None
        stat = path.stat()
        # A clock's tick is longer than a small step, but not than writing a large file.
        small = stat.st_size <= _LARGEST_TO_HASH
        return stat.st_size, checksum(read_file(path)) if small else stat.st_mtime_ns

    paths = [stage.path, *(stage.folder / name for name in stage.data_files)]
    return {path: fingerprint(path) for path in paths}


def _judged(trip: Trip, fault: Fault | WorkerFault) -> Attempt:
    return Attempt(outcome_of(trip, fault), trip, fault.check if isinstance(fault, Fault) else "")
