"""Tell a fault of a user's model or inputs from a fault of the runtime."""

import re
import shlex
from dataclasses import replace

import onnx

from ort_roundtrip.engine.record import Failure, Record
from ort_roundtrip.errors import InputError
from ort_roundtrip.shapes.dimensions import dims_of, fed_inputs, is_free, name_of
from ort_roundtrip.shapes.graph import Graph, reads
from ort_roundtrip.text import listed

_BEYOND_RUNTIME = re.compile(
    r"Unsupported model IR version: \d+, max supported IR version: \d+"
    r"|\S+ is not a registered function/op"
    r"|Current official support for domain \S+ is till opset \d+"
    r"|MLDataType for: \S+ is not currently registered or supported"
    # Its Python API returns a type that numpy lacks only alone, and only for numeric inputs.
    r"|No corresponding Numpy type for Tensor Type. \w+"
    r"|Creation of OrtValues is currently only supported from non-string numpy arrays"
    r"|has no attribute 'ortvalue_from_numpy_with_onnx_type'"
    r"|NOT_IMPLEMENTED(?: : .*\S)?"
)
# An operator outside the domains of ONNX and ORT, which no other release would have.
_CUSTOM_OPERATOR = re.compile(
    r"error: (?!ai\.onnx(?:\.ml|\.preview\S*)?:|com\.m(?:icrosoft|s)\b)"
    r"([^\s:]+:\S+)\(-?\d+\) is not a registered function/op"
)


class InputsRefused(InputError):
    """The model loads, but does not run on the inputs."""


def with_model_blamed(record: Record, failure: Failure) -> Failure:
    """Give the control's failure an excuse or a refusal, if its cause lies with the model."""
    if failure.symptom != "error":
        return failure
    is_custom = _CUSTOM_OPERATOR.search(failure.message)
    if not is_custom and (reason := _BEYOND_RUNTIME.search(failure.message)):
        return replace(failure, excuse=f"ORT {record.runtime.version} says: {reason[0]}")
    try:
        _require_sound(record, failure.message)
    except InputError as refusal:
        return replace(failure, refusal=refusal.with_traceback(None))
    return failure


def _require_sound(record: Record, fault: str) -> None:
    if custom := _CUSTOM_OPERATOR.search(fault):
        raise InputError(
            f"The model needs the custom operator {custom[1]}. Give the library that has it with "
            "--custom-ops LIBRARY. For onnxruntime-extensions, that is the path which "
            "onnxruntime_extensions.get_library_path() returns."
        )
    if record.case.options.custom_ops and re.search("Failed to (load library|get symbol)", fault):
        raise InputError(f"--custom-ops needs a library of custom operators. ORT says:\n{fault}")
    if record.last.has_loaded:
        shapes = (
            f"{name} {list(a.shape)}" for feed in record.feeds.values() for name, a in feed.items()
        )
        raise InputsRefused(
            f"The model loads, but does not run on these inputs: {listed(shapes)}. "
            f"{_remedy(record, fault)} ORT says:\n{fault}"
        )
    if refusal := record.source.refusal:
        raise InputError(f"The model's files do not load: {refusal}.\nORT says: {fault}")
    try:
        onnx.checker.check_model(record.untouched.path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        # The checker refuses links to data files, which make no model invalid.
        if " link" not in str(error):
            raise InputError(
                f"The model is not valid. Export it again. onnx says: {str(error).strip()}\n"
                f"ORT says: {fault}"
            ) from None


def _remedy(record: Record, fault: str) -> str:
    """Name the inputs that lead to the node in ORT's message, and the options that set them."""
    model, feed = record.source.model, next(iter(record.feeds.values()))
    graph, inputs = Graph(model, [], lambda model, feeds: []), fed_inputs(model)
    failing = [n for n in graph.nodes if f"running {n.op_type} node. Name:'{n.name}'" in fault]
    read = [name for node in failing for name in reads(node)]
    reached = graph.part(read, {value.name for value in inputs}).inputs
    suspects = [value for value in inputs if value.name in reached] or inputs
    given = dict(getattr(record.case.model, "dims", ()))
    options = [
        f"--dim {shlex.quote(f'{name_of(dim)}={size}')}"
        if name_of(dim)
        else f"--shape {shlex.quote(value.name)}={','.join(map(str, feed[value.name].shape))}"
        for value in suspects
        if value.name in feed
        for dim, size in zip(dims_of(value), feed[value.name].shape, strict=False)
        if is_free(dim) and name_of(dim) not in given
    ]
    names = listed(repr(value.name) for value in suspects)
    sizes = f", or other sizes than {listed(options)}" if options else ""
    return f"Give `check` values for {names} with --inputs FILE{sizes}."
