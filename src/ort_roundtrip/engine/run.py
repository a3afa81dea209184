"""Put a case's files and inputs in place, and perform one of its steps."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from ort_roundtrip.engine.edits import edited
from ort_roundtrip.engine.record import Failure, Record, Runtimes
from ort_roundtrip.engine.recorder import PRELUDE, Recorder, Refused, ask
from ort_roundtrip.engine.source import Source, opset_of, source_of
from ort_roundtrip.engine.stage import Stage
from ort_roundtrip.engine.steps.fix_shapes import STAYS_DYNAMIC, rewrite
from ort_roundtrip.engine.steps.move import move
from ort_roundtrip.engine.steps.reload import reload
from ort_roundtrip.engine.steps.save import compile_model, dump, externalize, ort_save
from ort_roundtrip.engine.steps.substitute import substitute
from ort_roundtrip.engine.steps.tool import apply_tool
from ort_roundtrip.errors import InputError, Unsupported
from ort_roundtrip.generate.features import features_of
from ort_roundtrip.runtime.passes import LOG_PASSES
from ort_roundtrip.runtime.releases import missing_features, newest_opset
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.scratch import as_ort_takes_it, scratch_folder
from ort_roundtrip.storage.writer import copy_data_files
from ort_roundtrip.values.arrays import Sizes
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.steps import (
    Compile,
    Dump,
    Externalize,
    FixShapes,
    Move,
    OrtSave,
    Reload,
    Step,
    Substitute,
    Tool,
)

STEPS: dict[type[Step], Callable[[Recorder, Any], None]] = {
    Externalize: externalize,
    OrtSave: ort_save,
    Compile: compile_model,
    Dump: dump,
    Tool: apply_tool,
    FixShapes: rewrite,
    Move: move,
    Substitute: substitute,
    Reload: reload,
}


@contextmanager
def open_case(case: Case, runtimes: Runtimes, source: Source | None = None) -> Iterator[Record]:
    """Yield a record with no steps yet, whose files last until the block ends."""
    if not is_well_formed(case.steps):
        raise InputError(
            "After a save in the .ort format, or quantizing, a model can only be moved or reloaded."
        )
    source = source or source_of(case, runtimes.newest_opset)
    stamp = source.stamp
    with stamp.held() if stamp else nullcontext(), scratch_folder("case") as folder:
        source = edited(source, case.edits)
        source = replace(source, path=source.path and as_ort_takes_it(source.path))
        root = folder.resolve() / "steps"
        path = source.path or root / "source" / "model.onnx"
        (root / "source").mkdir(parents=True)
        if source.path is None:
            path.write_bytes(source.model.SerializeToString())
            if not source.oracle.is_generated:
                copy_data_files(source.model, source.folder, path.parent)
        feeds = {sizes: source.feeds(sizes) for sizes in _sizes_used(case)}
        record = Record(case, runtimes, source, root, Stage(path), feeds)
        yield replace(record, unsupported=next(_unsupported(record), None))


def begin_in_worker(record: Record) -> None:
    """Give the runtime's worker a new namespace, with what the record's scripts use."""
    feeds, source = list(record.feeds.values()), str(record.untouched.path)
    ask(record, PRELUDE + LOG_PASSES, reset=True, feeds=feeds, source=source)


def performed(recorder: Recorder, perform: Callable[[Recorder, Any], None], how: Any) -> Record:
    """Return the record with one more step, which has a failure if ORT raised or crashed."""
    try:
        perform(recorder, how)
    except WorkerFault as fault:
        return recorder.finished().with_failures(Failure(fault.symptom, str(fault)))
    except Refused as refusal:
        failure = Failure(refusal.fault.symptom, str(refusal.fault), excuse=str(refusal))
        return recorder.finished().with_failures(failure)
    except Unsupported as unsupported:
        return replace(recorder.finished(), unsupported=str(unsupported))
    return recorder.finished()


@contextmanager
def stored_case(case: Case, runtimes: Runtimes, source: Source | None = None) -> Iterator[Record]:
    """Yield a record of only the steps that write files. Nothing is run or checked."""
    with open_case(case, runtimes, source) as record:
        if record.unsupported:
            raise Unsupported(record.unsupported)
        for step in (step for step in case.steps if not isinstance(step, Reload)):
            begin_in_worker(record)
            recorder = Recorder(record, step.tag, step)
            STEPS[type(step)](recorder, step)
            record = recorder.finished()
        yield record


def is_well_formed(steps: tuple[Step, ...]) -> bool:
    """Nothing but ORT reads the .ort format, and ORT does not save it again.

    A quantized model is final too: any other rounding in it would grow to a whole step.
    """
    is_onnx, dynamic_is_onnx = True, None
    for step in steps:
        if isinstance(step, FixShapes):
            is_onnx = dynamic_is_onnx = is_onnx if dynamic_is_onnx is None else dynamic_is_onnx
        if not is_onnx and not isinstance(step, Move | Reload):
            return False
        if isinstance(step, OrtSave):
            is_onnx = step.format == "onnx"
        elif isinstance(step, Tool):
            is_onnx = not step.changes_values
    return True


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


def _unsupported(record: Record) -> Iterator[str]:
    runtime, features = record.runtime, features_of(record.case)
    limits = runtime.provider.limits
    yield from (limits[feature] for feature in sorted(features & limits.keys()))
    missing = missing_features(runtime.version)
    yield from (f"{f} needs ORT {missing[f]}" for f in sorted(features & missing.keys()))
    if record.case.edits and not record.source.model.graph.output:
        yield "the edits leave the model no output"
    opset, newest = opset_of(record.source.model), newest_opset(runtime.version)
    if opset > newest:
        yield f"the model has opset {opset}, and ORT {runtime.version} takes up to {newest}"
