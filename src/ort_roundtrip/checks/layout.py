"""Audit the files that a record's last step wrote."""

from collections.abc import Callable, Iterable, Iterator

import onnx
from onnx import TensorProto

from ort_roundtrip.engine.record import Failure, Record
from ort_roundtrip.engine.stage import Stage
from ort_roundtrip.errors import InputError
from ort_roundtrip.runtime.releases import SUBGRAPH_DATA, missing_features
from ort_roundtrip.storage.audit import Problem, audit, changed, misplaced
from ort_roundtrip.storage.tensors import byte_size, is_external, prepacked_spans, span_of
from ort_roundtrip.storage.walk import Held, held_tensors
from ort_roundtrip.storage.writer import belongs_outside
from ort_roundtrip.values.steps import Compile, Dump, Externalize, FixShapes, OrtSave, Tool

# Each needs the files to have passed those before it.
_Audits = Iterator[Iterable[Problem]]

# ORT puts up with these.
_SURVIVABLE = ("repeated", "unaligned", "unreferenced", "inline", "unpacked", "growth", "invalid")
_WASTE = ("unaligned", "unreferenced")
_PACKED_RANKS = {"MatMul": 2, "Gemm": 2, "ConvTranspose": 4}


def layout_failures(record: Record) -> Iterator[Failure]:
    """The first problem of each kind, up to one that leaves the model unusable."""
    for problems in _audits(record):
        first_of_kind: dict[str, Problem] = {}
        for problem in problems:
            first_of_kind.setdefault(problem.kind, problem)
        for problem in sorted(first_of_kind.values(), key=lambda p: p.kind in _SURVIVABLE):
            is_fatal = problem.kind not in _SURVIVABLE
            yield Failure("bad-layout", problem.message, is_fatal=is_fatal, problem=problem)
            if is_fatal:
                return


def _audits(record: Record) -> _Audits:
    read, stage = record.last.read, record.stage
    match step := record.last.step:
        case Externalize():
            yield from _externalized(record, step)
        case FixShapes() if stage.path != read.path:
            yield _unsound(record, tolerate=_WASTE)
            yield changed(read.checksums, stage.checksums)
        case OrtSave(format="onnx"):
            # With no data file of its own, the saved model goes on using the source's.
            yield from _saved(record, step.min_size if step.data_file else None, not step.data_file)
            # Only the CPU provider's kernels save what they pack.
            packs = record.case.options.prepacking and record.runtime.provider.is_cpu
            if step.data_file and step.prepacks and packs:
                yield _missing_prepacks(stage.model)
        case Compile():
            min_size = step.min_size if step.weights == "data-file" else None
            yield from _saved(record, min_size, keeps_references=step.weights == "callback-reuse")
        case Dump():
            yield from _saved(record, None, keeps_references=True)
        case Tool():
            yield _unsound(record, tolerate=_WASTE)


def _externalized(record: Record, layout: Externalize) -> _Audits:
    stage = record.stage
    # Odd offsets were asked for, or are what onnx.save gives: loading them is the test.
    yield _unsound(record, tolerate=("unaligned",))
    is_outside = belongs_outside(stage.model, layout)

    def belongs(held: Held) -> bool | None:
        # onnx.save overlooks the initializers of a subgraph in a function.
        return None if layout.writer == "onnx" and held.owner == "function" else is_outside(held)

    yield misplaced(stage.model, belongs)
    yield changed(record.last.read.checksums, stage.checksums)
    yield _growth(record, _total_size)


def _saved(record: Record, min_size: int | None, keeps_references: bool) -> _Audits:
    stage, missing = record.stage, missing_features(record.runtime.version)

    def belongs(held: Held) -> bool | None:
        if held.place != "initializer" or min_size is None or not byte_size(held.tensor):
            return None
        if held.owner == "training" or (held.owner != "main" and SUBGRAPH_DATA in missing):
            return None
        return held.tensor.data_type != TensorProto.STRING and byte_size(held.tensor) >= min_size

    yield _unsound(record, tolerate=_WASTE if keeps_references else ())
    yield misplaced(stage.model, belongs)
    yield _checker_problems(record)
    # The optimizer may rewrite a weight under its old name.
    if record.case.options.level == "off":
        yield changed(record.last.read.checksums, stage.checksums, may_drop=True)
        yield _growth(record, _referenced_size)


def _unsound(record: Record, tolerate: tuple[str, ...]) -> list[Problem]:
    """The stage must parse, and each reference must lead to bytes of its own, if it did before."""
    stage, source = record.stage, record.untouched
    try:
        found = [p for p in audit(stage.model, stage.folder) if p.kind not in tolerate]
    except InputError as error:
        return [Problem("unreadable", str(error))]
    inherited = audit(source.model, source.folder) if found else []
    return [problem for problem in found if problem.kind in _WASTE or problem not in inherited]


def _checker_problems(record: Record) -> Iterator[Problem]:
    """Report what onnx.checker finds in the stage, if it finds nothing in the source."""
    complaint = _complaint(record.stage)
    # The optimizer's own operators, such as SimplifiedLayerNormalization, have no ONNX schema.
    if not complaint or "No Op registered" in complaint:
        return
    # ORT saves no shape for an output whose declared one it finds wrong, as the full check does.
    if not _complaint(record.untouched, is_full="Field 'shape'" in complaint):
        yield Problem("invalid", f"onnx.checker rejects the saved model: {complaint}")


def _complaint(stage: Stage, is_full: bool = False) -> str:
    try:
        onnx.checker.check_model(stage.path, full_check=is_full)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return str(error).strip().partition("\n")[0]
    return ""


def _missing_prepacks(model: onnx.ModelProto) -> Iterator[Problem]:
    """Judge only the weights that are sure to be packed: a few operators' float32 factor."""
    overridable = {value.name for value in model.graph.input}
    ranks = {
        n.input[1]: _PACKED_RANKS[n.op_type] for n in model.graph.node if n.op_type in _PACKED_RANKS
    }
    for held in held_tensors(model):
        tensor = held.tensor
        if (
            held.name not in overridable
            and tensor.data_type == TensorProto.FLOAT
            and len(tensor.dims) == ranks.get(held.name)
            and min(tensor.dims) > 1
            and is_external(tensor)
            and not prepacked_spans(tensor)
        ):
            yield Problem("unpacked", f"{held.name!r} was saved without its pre-pack", held.name)


def _growth(record: Record, size: Callable[[Stage], int]) -> Iterator[Problem]:
    """Saving twice in the same way must not take more room."""
    steps = record.case.steps[: record.steps_begun]
    # A third save may only be putting back what the second lost.
    if steps[-2:] != (steps[-1],) * 2 or steps[-3:] == (steps[-1],) * 3:
        return
    first, second = size(record.last.read), size(record.stage)
    if second > first:
        yield Problem("growth", f"a second save grew the files from {first} to {second} bytes")


def _referenced_size(stage: Stage) -> int:
    """ORT may reorder its tensors, which changes the padding. The audit bounds that."""
    external = [held.tensor for held in held_tensors(stage.model) if is_external(held.tensor)]
    return sum(span.length for t in external for span in (span_of(t), *prepacked_spans(t)))


def _total_size(stage: Stage) -> int:
    return sum(path.stat().st_size for path in stage.folder.rglob("*") if path.is_file())
