"""The steps that save a model: our writer or onnx's, a session, and ModelCompiler."""

from collections.abc import Callable, Iterator

import onnx
from onnx import TensorProto

from ort_roundtrip.engine.audits import checker_problems, reject, require_sound, total_size
from ort_roundtrip.engine.sessions import (
    CLOSE,
    config_line,
    given_script,
    level_constant,
    session_script,
)
from ort_roundtrip.engine.trip import Stage, Trip
from ort_roundtrip.errors import Unsupported
from ort_roundtrip.runtime.releases import SUBGRAPH_DATA, missing_features
from ort_roundtrip.storage.audit import Problem, changed, misplaced
from ort_roundtrip.storage.tensors import (
    byte_size,
    is_external,
    prepacked_spans,
    span_of,
)
from ort_roundtrip.storage.walk import Held, held_tensors
from ort_roundtrip.storage.writer import belongs_outside, write_external
from ort_roundtrip.values.steps import Compile, Externalize, OrtSave

_PACKED_RANKS = {"MatMul": 2, "Gemm": 2, "ConvTranspose": 4}
_CALLBACK = """\
def locate(name, value, known):
    # Strings cannot be external, and an int64 tensor may be a shape, which must not be.
    is_movable = value.data_type() not in ('tensor(string)', 'tensor(int64)')
    size = value.tensor_size_in_bytes() if is_movable else 0
    if {reuse} and known is not None:
        return known
    if not {write} or size < max({min_size}, 1):
        return None
    with open({data_path}, 'ab') as stream:
        stream.write(bytes(-stream.tell() % 4096))
        offset = stream.tell()
        stream.write(ctypes.string_at(value.data_ptr(), size))
    return ort.OrtExternalInitializerInfo({data_name!r}, offset, size)"""
_COLLECT = """\
# With no output path, ORT puts the data file beside the input, or else in the working folder.
import shutil
for made in (os.path.join(os.path.dirname(model), {data_name!r}), {data_name!r}):
    if os.path.exists(made):
        shutil.move(made, {data_path})"""
_COMPILE_TO = {
    "file": "compiler.compile_to_file({path})",
    "buffer": "with open({path}, 'wb') as stream:\n    stream.write(compiler.compile_to_bytes())",
    "stream": "with open({path}, 'wb') as stream:\n    compiler.compile_to_stream(stream.write)",
}


def externalize(trip: Trip, layout: Externalize) -> Stage:
    before, path = trip.stage, trip.new_path()
    write_external(before.editable(), before.folder, path, layout)
    stage = trip.wrote(path)
    # Odd offsets were asked for, or are what onnx.save gives: loading them is the test.
    require_sound(trip, stage, tolerate=("unaligned",))
    is_outside = belongs_outside(stage.model, layout)

    def belongs(held: Held) -> bool | None:
        # onnx.save overlooks the initializers of a subgraph in a function.
        return None if layout.writer == "onnx" and held.owner == "function" else is_outside(held)

    reject(trip, stage, misplaced(stage.model, belongs))
    reject(trip, stage, changed(before.checksums, stage.checksums))
    reject(trip, stage, _growth(trip, stage, total_size))
    return stage


def ort_save(trip: Trip, step: OrtSave) -> Stage:
    path = trip.new_path(f"model.{step.format}")
    data_file = step.data_file if step.format == "onnx" else None
    options = [f"options.optimized_model_filepath = {trip.spell(path)}"]
    if data_file:
        key = "session.optimized_model_external_initializers"
        options.append(config_line(f"{key}_file_name", data_file))
        options.append(config_line(f"{key}_min_size_in_bytes", step.min_size))
        if step.prepacks:
            options.append(config_line("session.save_external_prepacked_constant_initializers", 1))
    # With no data file of its own, the saved model goes on using the source's.
    keeps_references = step.format == "onnx" and not data_file
    trip.run(
        *prepare_folder(trip, data_file, keeps_references),
        *session_script(trip, trip.stage, step.load, options),
        CLOSE,
    )
    stage = trip.scripted(path, graph_changed=True)
    if step.format == "onnx":
        audit_saved(trip, stage, step.min_size if data_file else None, keeps_references)
        if data_file and step.prepacks and trip.case.options.prepacking:
            reject(trip, stage, _missing_prepacks(stage.model))
    return stage


def compile_model(trip: Trip, step: Compile) -> Stage:
    path = trip.new_path()
    data_name, collecting = f"compiled-{trip.steps_begun}.data", []
    data_path = trip.spell(path.with_name(data_name))
    lines = [
        *prepare_folder(trip, None, keeps_references=step.weights == "callback-reuse"),
        *given_script(trip, trip.stage, step.load),
    ]
    arguments = [f"graph_optimization_level={level_constant(trip.case.options.level)}"]
    if step.weights == "data-file":
        if step.target != "file":
            if trip.stage.path == trip.subject.path:
                raise Unsupported("ModelCompiler would write its data file beside your model")
            collecting = [_COLLECT.format(data_name=data_name, data_path=data_path)]
        arguments.append(f"external_initializers_file_path={data_name!r}")
        arguments.append(f"external_initializers_size_threshold={step.min_size}")
    elif step.weights.startswith("callback"):
        callback = _CALLBACK.format(
            reuse=step.weights == "callback-reuse",
            write=step.weights == "callback-file",
            min_size=step.min_size,
            data_path=data_path,
            data_name=data_name,
        )
        lines += ["import ctypes", callback]
        arguments.append("get_initializer_location_func=locate")
    trip.run(
        *lines,
        f"compiler = ort.ModelCompiler(options, given, {', '.join(arguments)})",
        _COMPILE_TO[step.target].format(path=trip.spell(path)),
        CLOSE,
        *collecting,
    )
    stage = trip.scripted(path, graph_changed=True)
    min_size = step.min_size if step.weights == "data-file" else None
    audit_saved(trip, stage, min_size, keeps_references=step.weights == "callback-reuse")
    return stage


def prepare_folder(trip: Trip, data_file: str | None, keeps_references: bool) -> list[str]:
    kept = trip.stage.data_files if keeps_references else []
    folders = {trip.new_path(name).parent for name in ("model", data_file or "model", *kept)}
    lines = [f"os.makedirs({trip.spell(folder)}, exist_ok=True)" for folder in sorted(folders)]
    if kept:
        lines += ["import shutil", f"beside = os.path.dirname({trip.spell(trip.stage.path)})"]
    return lines + [
        f"shutil.copyfile(os.path.join(beside, {name!r}), {trip.spell(trip.new_path(name))})"
        for name in kept
    ]


def audit_saved(trip: Trip, stage: Stage, min_size: int | None, keeps_references: bool) -> None:
    def belongs(held: Held) -> bool | None:
        if held.place != "initializer" or min_size is None or not byte_size(held.tensor):
            return None
        if held.owner == "training":
            return None
        if held.owner != "main" and SUBGRAPH_DATA in missing_features(
            trip.runtimes.runtime.version
        ):
            return None
        return held.tensor.data_type != TensorProto.STRING and byte_size(held.tensor) >= min_size

    require_sound(trip, stage, tolerate=("unaligned", "unreferenced") if keeps_references else ())
    reject(trip, stage, misplaced(stage.model, belongs))
    reject(trip, stage, checker_problems(trip, stage))
    # The optimizer may rewrite a weight under its old name.
    if trip.case.options.level == "off":
        reject(trip, stage, changed(trip.stage.checksums, stage.checksums, may_drop=True))
        reject(trip, stage, _growth(trip, stage, _referenced_size))


def _missing_prepacks(model: onnx.ModelProto) -> Iterator[Problem]:
    """Only where it is certain: the float32 second operand of a few operators."""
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


def _growth(trip: Trip, stage: Stage, size: Callable[[Stage], int]) -> Iterator[Problem]:
    """Saving twice in the same way must not take more room."""
    steps = trip.case.steps[: trip.steps_begun]
    # A third save may only be putting back what the second lost.
    if steps[-2:] != (steps[-1],) * 2 or steps[-3:] == (steps[-1],) * 3:
        return
    first, second = size(trip.stage), size(stage)
    if second > first:
        yield Problem("growth", f"a second save grew the files from {first} to {second} bytes")


def _referenced_size(stage: Stage) -> int:
    """ORT may reorder its tensors, which changes the padding. The audit bounds that."""
    external = [held.tensor for held in held_tensors(stage.model) if is_external(held.tensor)]
    return sum(span.length for t in external for span in (span_of(t), *prepacked_spans(t)))
