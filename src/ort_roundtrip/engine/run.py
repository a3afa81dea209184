"""Take a case through its steps, checking the record after each."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from ort_roundtrip.engine.audits import layout_failures
from ort_roundtrip.engine.checks import output_failures
from ort_roundtrip.engine.doubt import reconsidered
from ort_roundtrip.engine.edits import edited
from ort_roundtrip.engine.record import BASELINE, CONTROL, Failure, Record, Runtimes
from ort_roundtrip.engine.recorder import PRELUDE, Recorder, ask
from ort_roundtrip.engine.regions.appeal import appealed
from ort_roundtrip.engine.sessions import CLOSE, session_script
from ort_roundtrip.engine.source import Sizes, Source, source_of
from ort_roundtrip.engine.stage import Stage
from ort_roundtrip.engine.steps.baseline import run_untouched
from ort_roundtrip.engine.steps.dump import dump
from ort_roundtrip.engine.steps.fix_shapes import STAYS_DYNAMIC, rewrite
from ort_roundtrip.engine.steps.move import move
from ort_roundtrip.engine.steps.reload import reload
from ort_roundtrip.engine.steps.save import compile_model, externalize, ort_save
from ort_roundtrip.engine.steps.substitute import substitute
from ort_roundtrip.engine.steps.tool import apply_tool
from ort_roundtrip.errors import InputError, Unsupported
from ort_roundtrip.graphs.features import features_of
from ort_roundtrip.runtime.passes import LOG_PASSES
from ort_roundtrip.runtime.releases import missing_features, newest_opset
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.scratch import as_ort_takes_it, scratch_folder
from ort_roundtrip.storage.tensors import checksum, read_file
from ort_roundtrip.storage.writer import copy_data_files
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import Mutant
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

Observer = Callable[[Record], None]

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
_LARGEST_TO_HASH = 1 << 24


@contextmanager
def run_case(
    case: Case,
    runtimes: Runtimes,
    source: Source | None = None,
    observe: Observer = lambda record: None,
) -> Iterator[Record]:
    """Its files last until the block ends. `observe` sees the baseline, and each step that ends."""
    if not is_well_formed(case.steps):
        raise InputError(
            "After a save in the .ort format, or quantizing, a model can only be moved or reloaded."
        )
    if runtimes.are_two and not case.steps:
        # Or else only the baseline runtime would run.
        case = replace(case, steps=(Reload(),))
    opset = min(newest_opset(runtime.version) for runtime in (runtimes.runtime, runtimes.baseline))
    source = source or source_of(case, opset)
    stamp = source.stamp
    with stamp.held() if stamp else nullcontext(), scratch_folder("case") as folder:
        source = edited(source, case.edits)
        source = replace(source, path=source.path and as_ort_takes_it(source.path))
        root = folder.resolve() / "steps"
        path = source.path or root / "source" / "model.onnx"
        (root / "source").mkdir(parents=True)
        if source.path is None:
            path.write_bytes(source.model.SerializeToString())
            if not source.is_generated:
                copy_data_files(source.model, source.folder, path.parent)
        feeds = {sizes: source.feeds(sizes) for sizes in _sizes_used(case)}
        record = Record(case, runtimes, source, root, Stage(path), feeds)
        reason = next(_unsupported(record, opset), None)
        yield replace(record, unsupported=reason) if reason else _take_steps(record, observe)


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


def _unsupported(record: Record, newest: int) -> Iterator[str]:
    runtime, features = record.runtimes.runtime, features_of(record.case)
    limits = runtime.provider.limits
    yield from (limits[feature] for feature in sorted(features & limits.keys()))
    version = min(runtime.version, record.runtimes.baseline.version)
    missing = missing_features(runtime.version)
    # The baseline needs only what it takes to run the model as it is.
    missing |= {
        f: v for f, v in missing_features(version).items() if f.startswith(("block", "opt"))
    }
    yield from (f"{f} needs ORT {missing[f]}" for f in sorted(features & missing.keys()))
    if record.case.edits and not record.source.model.graph.output:
        yield "the edits leave the model no output"
    imports = record.source.model.opset_import
    opset = max((entry.version for entry in imports if entry.domain in ("", "ai.onnx")), default=0)
    if opset > newest:
        yield f"the model has opset {opset}, and ORT {version} takes up to {newest}"


def _take_steps(record: Record, observe: Observer) -> Record:
    case, runtimes = record.case, record.runtimes
    values = {"feeds": list(record.feeds.values()), "source": str(record.untouched.path)}
    for runtime in (runtimes.runtime, runtimes.baseline)[: 1 + runtimes.are_two]:
        ask(record, PRELUDE + LOG_PASSES, runtime, reset=True, **values)
    record = _take(Recorder(record, CONTROL), run_untouched, "off")
    is_other = case.options.level != "off" or isinstance(case.model, Mutant)
    if _goes_on(record) and (is_other or record.is_held_to_cpu):
        record = _take(Recorder(record, BASELINE), run_untouched, case.options.level)
    for step in case.steps:
        if not _goes_on(record):
            return record
        observe(record)
        if isinstance(step, Externalize | FixShapes | Tool) and any(record.at_failures()):
            # ORT may put up with what it saved. Other tools need not, and would only echo it.
            return record
        record = _take(Recorder(record, step.tag, step), STEPS[type(step)], step)
    if _goes_on(record):
        observe(record)
    return record


def _goes_on(record: Record) -> bool:
    return not record.unsupported and not record.last.ends_case


def _take(recorder: Recorder, perform: Callable[[Recorder, Any], None], how: Any) -> Record:
    before, errors, reason = _fingerprints(recorder.read), [], None
    try:
        perform(recorder, how)
    except WorkerFault as fault:
        errors.append(Failure(fault.symptom, str(fault)))
    except Unsupported as unsupported:
        reason = str(unsupported)
    record = appealed(replace(recorder.finished(), unsupported=reason))
    # Wrong outputs come before a crash on closing their session.
    failures = [*islice(output_failures(record), 1)] or errors
    if failures and isinstance(record.case.model, Mutant):
        record = reconsidered(record, failures[0])
        if reason := record.unsupported:
            return record
        failures = [*islice(output_failures(record), 1)] or errors
    if not failures and not reason:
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
    return record.with_failures(*failures) if failures else record


def _in_orts_words(record: Record, failures: list[Failure]) -> list[Failure]:
    """What ORT says as it loads a bad layout is what people will search for."""
    try:
        if failures:
            ask(record, "\n".join([*session_script(record, record.stage), CLOSE]))
    except WorkerFault as fault:
        said, is_dead = f"\nOn loading it: {fault}", not record.runtimes.runtime.worker.is_running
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
