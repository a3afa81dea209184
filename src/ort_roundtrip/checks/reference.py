"""A second opinion on a model's outputs, from `onnx.reference`."""

import inspect
import math
from contextlib import suppress
from copy import deepcopy
from typing import Any, Literal

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from ort_roundtrip.checks.compare import Tolerance, allowed, gaps
from ort_roundtrip.engine.source import opset_of
from ort_roundtrip.runtime.environments import interpreter_for
from ort_roundtrip.runtime.worker import Worker, WorkerFault
from ort_roundtrip.storage.tensors import is_external
from ort_roundtrip.storage.walk import bodies
from ort_roundtrip.values.arrays import Array, Feed, Outputs, arrays

# Many of its operators are loops in Python, so a larger case runs where it can be timed out.
_MOST_VALUES_AT_ONCE = 1 << 16
_SECONDS = 60
# The reference stacks the outputs of a Loop or a Scan on the wrong axis, runs an old
# BatchNormalization as in training, and does not flatten the input of an old Softmax. Its recurrent
# operators ignore their activations and their clip, and its TreeEnsemble its post_transform.
_WRONG_BEFORE = {
    **dict.fromkeys(("Loop", "Scan", "RNN", "GRU", "LSTM", "TreeEnsemble"), math.inf),
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), 13),
    "BatchNormalization": 14,
}
_NARROW = (TensorProto.FLOAT16, TensorProto.FLOAT)
# A side that is this many times nearer to the reference than the other side is right.
_MUCH_NEARER = 8
# A baseline that is right in this share of the disputed values is the better side. Otherwise its
# few old mistakes would excuse a runtime that is wrong throughout.
_MOSTLY_RIGHT = 0.75

Side = Literal["baseline", "runtime", "neither"]


def _evaluate(content: Any, feed: Any) -> Any:
    import warnings

    import numpy as np
    import onnx.reference

    try:
        with warnings.catch_warnings(action="ignore"):
            evaluator = onnx.reference.ReferenceEvaluator(content.tobytes())
            given = zip(evaluator.output_names, evaluator.run(None, dict(feed)), strict=True)
    except Exception:  # It lacks operators and types, and says so in many ways.
        return {}
    tensors = {n: np.asarray(a) for n, a in given if isinstance(a, np.ndarray | np.generic)}
    # A type that numpy lacks comes as raw bytes.
    return {
        n: a.view(f"V{a.itemsize}") if a.dtype.isbuiltin == 2 else a for n, a in tensors.items()
    }


def reference_outputs(model: onnx.ModelProto, feed: Feed) -> dict[str, Array]:
    """Return the outputs that the reference can give in numpy's own types, which may be none."""
    return {n: array for n, array in _tensors(model, feed).items() if array.dtype.kind != "V"}


def _tensors(model: onnx.ModelProto, feed: Feed) -> dict[str, Array]:
    opset, operators = opset_of(model), (n.op_type for body in bodies(model) for n in body.node)
    if any(opset < _WRONG_BEFORE.get(operator, 0) for operator in operators):
        return {}
    content, outputs = np.frombuffer(model.SerializeToString(), np.uint8), {}
    if content.size // 4 + sum(array.size for array in feed.values()) <= _MOST_VALUES_AT_ONCE:
        outputs = _evaluate(content, feed)
    else:
        script = f"Any = object\n{inspect.getsource(_evaluate)}\nresult = _evaluate(content, feed)"
        with Worker(interpreter_for(None)) as worker, suppress(WorkerFault):
            outputs = worker.call(script, _SECONDS, content=content, feed=feed)
    return {name: array for name, array in outputs.items() if array.dtype.kind not in "SU"}


def referee(
    model: onnx.ModelProto, feed: Feed, output: str, theirs: Array, ours: Array, within: Tolerance
) -> Side | None:
    """Say which runtime is right where the two differ, or None if the reference cannot tell."""
    if theirs.dtype != ours.dtype:
        return None
    ruling: Side | None = None
    variants = [_in_float64(model, feed), (model, feed)]
    # Which integer a value rounds to is defined in the model's own precision.
    for variant in reversed(variants) if ours.dtype.kind in "iu" else variants:
        if (right := _tensors(*variant).get(output)) is not None:
            if right.dtype.kind == "V":
                # Bits say nothing of nearness, so only an exact match clears the runtime.
                return "runtime" if right.tobytes() == ours.tobytes() else None
            ruling = _nearer(right, theirs, ours, within)
            if ruling != "neither":
                break
    return ruling


def has_wrong_shapes(model: onnx.ModelProto, feed: Feed, outputs: Outputs) -> bool:
    """Return whether the reference gives any of these outputs another shape."""
    right = reference_outputs(model, feed)
    return any(right.get(name, array).shape != array.shape for name, array in arrays(outputs))


def _nearer(right: Array, theirs: Array, ours: Array, within: Tolerance) -> Side:
    if theirs.shape != ours.shape:
        sides: dict[tuple[int, ...], Side] = {theirs.shape: "baseline", ours.shape: "runtime"}
        return sides.get(right.shape, "neither")
    if right.shape != ours.shape:
        return "neither"
    with np.errstate(all="ignore"):
        right = right.astype(theirs.dtype)
    disputed = gaps(theirs, ours) > allowed(theirs, within)
    old, new = (gaps(right, side)[disputed] for side in (theirs, ours))
    limit = allowed(right, within)[disputed]
    if ((new <= limit) | (new * _MUCH_NEARER < old)).all():
        return "runtime"
    is_baseline_right = (old <= limit) | (old * _MUCH_NEARER < new)
    return "baseline" if is_baseline_right.mean() >= _MOSTLY_RIGHT else "neither"


def _in_float64(model: onnx.ModelProto, feed: Feed) -> tuple[onnx.ModelProto, Feed]:
    wide = deepcopy(model)
    for value in (*wide.graph.input, *wide.graph.output):
        if value.type.tensor_type.elem_type in _NARROW:
            value.type.tensor_type.elem_type = TensorProto.DOUBLE
    for tensor in (each for each in wide.graph.initializer if each.data_type in _NARROW):
        if not is_external(tensor):
            values = numpy_helper.to_array(tensor).astype(np.float64)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    return wide, {n: a.astype(np.float64) if a.dtype.kind == "f" else a for n, a in feed.items()}
