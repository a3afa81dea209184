"""Audit what a step wrote, and turn a problem into a fault."""

from collections.abc import Iterable, Iterator

import onnx

from ort_roundtrip.errors import InputError
from ort_roundtrip.roundtrip.sessions import session_script
from ort_roundtrip.roundtrip.trip import Fault, Stage, Trip
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.storage.audit import Problem, audit


def require_sound(trip: Trip, stage: Stage, tolerate: tuple[str, ...] = ()) -> None:
    """The stage must parse, and each reference must lead to bytes of its own."""
    try:
        problems = [p for p in audit(stage.model, stage.folder) if p.kind not in tolerate]
    except InputError as error:
        problems = [Problem("unreadable", str(error))]
    reject(trip, stage, problems)


def reject(trip: Trip, stage: Stage, problems: Iterable[Problem]) -> None:
    """Raise the first problem, if there is one."""
    problem = next(iter(problems), None)
    if problem is None:
        return
    message, loading = problem.message, "\n".join(session_script(trip, stage))
    before = trip.stage.path if stage.start == trip.stage.start else trip.source.path
    arguments = f"{problem.kind!r}, {problem.tensor!r}, {trip.spell(before)}"
    check = f"check_layout({trip.spell(stage.path)}, {arguments})"
    # ORT's own words for it are what people will search for.
    try:
        trip.ask(loading)
    except WorkerFault as fault:
        message += f"\nOn loading it: {fault}"
        check += f"\n{loading}"
    raise Fault("bad-layout", message, check)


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
