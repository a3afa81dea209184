"""Audit what a step wrote, and turn a problem into a fault."""

from collections.abc import Iterable, Iterator
from copy import copy

import onnx

from ort_roundtrip.engine.sessions import CLOSE, session_script
from ort_roundtrip.engine.trip import Fault, Stage, Trip
from ort_roundtrip.errors import InputError
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.storage.audit import Problem, audit

# After one of these the trip goes on, so that it cannot mask a wrong answer.
_SURVIVABLE = ("repeated", "unaligned", "unreferenced", "inline", "unpacked", "growth", "invalid")


def require_sound(trip: Trip, stage: Stage, tolerate: tuple[str, ...] = ()) -> None:
    """The stage must parse, and each reference must lead to bytes of its own."""
    try:
        problems = [p for p in audit(stage.model, stage.folder) if p.kind not in tolerate]
    except InputError as error:
        problems = [Problem("unreadable", str(error))]
    reject(trip, stage, problems)


def reject(trip: Trip, stage: Stage, problems: Iterable[Problem]) -> None:
    """Make a fault of the first problem of each kind, and stop unless the model is still usable."""
    first_of_kind: dict[str, Problem] = {}
    for problem in problems:
        first_of_kind.setdefault(problem.kind, problem)
    if not first_of_kind:
        return
    loading, refusal = "\n".join([*session_script(trip, stage), CLOSE]), ""
    try:
        trip.ask(loading)
    except WorkerFault as fault:
        # ORT's own words for it are what people will search for.
        refusal = f"\nOn loading it: {fault}"
    before = trip.stage.path if stage.start == trip.stage.start else trip.source.path
    for problem in sorted(first_of_kind.values(), key=lambda p: p.kind in _SURVIVABLE):
        arguments = f"{problem.kind!r}, {problem.tensor!r}, {trip.spell(before)}"
        check = f"check_layout({trip.spell(stage.path)}, {arguments})"
        found = Fault("bad-layout", problem.message + refusal, check)
        if problem.kind not in _SURVIVABLE or not trip.runtimes.runtime.worker.is_running:
            raise found
        then = copy(trip)
        then.lines = list(trip.lines)
        trip.faults.append((found, then))


def checker_problems(trip: Trip, stage: Stage) -> Iterator[Problem]:
    """What onnx.checker holds against the stage, if it has nothing against the source."""
    complaint = _complaint(stage)
    # The optimizer's own operators, such as SimplifiedLayerNormalization, have no ONNX schema.
    if complaint and "No Op registered" not in complaint and not _complaint(trip.source):
        yield Problem("invalid", f"onnx.checker rejects the saved model: {complaint}")


def _complaint(stage: Stage) -> str:
    try:
        onnx.checker.check_model(stage.path)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return str(error).strip().partition("\n")[0]
    return ""


def total_size(stage: Stage) -> int:
    return sum(path.stat().st_size for path in stage.folder.rglob("*") if path.is_file())
