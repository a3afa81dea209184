"""What must be learnt about a user's model before it can judge a runtime."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import cycle, islice

import numpy as np
import onnx

from ort_roundtrip.engine.compare import Outputs, arrays, unequal_axes
from ort_roundtrip.engine.record import Behaviour, Record
from ort_roundtrip.engine.recorder import Recorder
from ort_roundtrip.engine.source import Sizes
from ort_roundtrip.errors import InputError, Unsupported
from ort_roundtrip.graphs.dtypes import Array
from ort_roundtrip.inputs.noise import random_nodes
from ort_roundtrip.runtime.worker import WorkerFault
from ort_roundtrip.shapes.dimensions import listed
from ort_roundtrip.shapes.types import dtype_name

# A random output with few possible values or lengths can come out the same several times.
_RANDOM_REPEATS = 16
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


class InputsRefused(InputError):
    """The model loads, but does not run on the inputs."""


def blame_model(recorder: Recorder, fault: WorkerFault) -> None:
    """Raise if the control failed for a cause that lies with the model or its inputs."""
    record = recorder.record
    if record.source.is_generated or fault.symptom != "error":
        return
    if reason := _BEYOND_RUNTIME.search(str(fault)):
        raise Unsupported(f"ORT {recorder.runtime.version} says: {reason[0]}")
    if recorder.ask("result = 'session' in globals()"):
        shapes = (
            f"{name} {list(a.shape)}" for feed in record.feeds.values() for name, a in feed.items()
        )
        raise InputsRefused(
            f"The model loads, but does not run on these inputs: {listed(shapes)}. Give sizes that "
            "it takes with `check --dim NAME=SIZE` or `--shape INPUT=1,128`, or values with "
            f"`--inputs FILE`. ORT says:\n{fault}"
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


def runs_to_study(record: Record) -> list[Sizes]:
    """Each set of inputs, and then some again, to see whether the outputs repeat."""
    repeats = _RANDOM_REPEATS if _random_operators(record) else 1
    return list(islice(cycle(record.feeds), len(record.feeds) + repeats))


def study(recorder: Recorder) -> Behaviour:
    """From the runs that `runs_to_study` asks for."""
    record = recorder.record
    first = dict(recorder.outputs[: len(record.feeds)])
    unsteady: dict[str, frozenset[int]] = {}
    for sizes, again in recorder.outputs[len(first) :] if _random_operators(record) else ():
        for name, axes in _differing(first[sizes], again):
            unsteady[name] = unsteady.get(name, frozenset()) | axes
    values = _values(record, first.values())
    is_telling = not all(_is_blank(array) for runs in values.values() for array in runs)
    behaviour = Behaviour(unsteady, is_telling)
    return replace(behaviour, warnings=tuple(_warnings(record, behaviour, values)))


def _values(record: Record, runs: Iterable[Outputs]) -> dict[str, list[Array]]:
    """Each output in each run, as numbers: the worker sends floats that numpy lacks as bits."""
    codes = {
        value.name: value.type.tensor_type.elem_type for value in record.source.model.graph.output
    }
    values: dict[str, list[Array]] = {}
    for name, array in (each for outputs in runs for each in arrays(outputs)):
        if array.dtype.kind == "u" and "float" in dtype_name(code := codes.get(name, 0)):
            array = array.view(onnx.helper.tensor_dtype_to_np_dtype(code)).astype(np.float32)
        values.setdefault(name, []).append(array)
    return values


def _random_operators(record: Record) -> list[str]:
    return sorted({node.op_type for node in random_nodes(record.source.model)})


def _differing(first: Outputs, again: Outputs) -> Iterator[tuple[str, set[int]]]:
    repeated = dict(arrays(again))
    for name, want in arrays(first):
        have = repeated.get(name, want)
        if not np.array_equal(want, have, equal_nan=want.dtype.kind == "f"):
            yield name, unequal_axes(want, have)


def _is_blank(array: Array) -> bool:
    # An optional output with no value, or the name of a type that the worker cannot send.
    if not array.ndim and (array.dtype.kind == "U" or array.item() is None):
        return True
    return not (np.isfinite(array).any() if array.dtype.kind == "f" else array.size)


def _warnings(record: Record, found: Behaviour, values: dict[str, list[Array]]) -> Iterator[str]:
    yield from record.source.warnings
    if found.unsteady:
        yield (
            f"the model is not deterministic ({', '.join(_random_operators(record))}): of "
            f"{listed(found.unsteady)}, only the type and the steady dimensions were compared"
        )
    for name, runs in values.items():
        if all(map(_is_blank, runs)):
            lack = "is empty, NaN or infinite on these inputs, so it shows nothing"
        elif runs[0].dtype.kind == "f" and not any((np.isfinite(a) & (a != 0)).any() for a in runs):
            lack = "has no finite value but 0 on these inputs, so it shows little"
        else:
            continue
        yield f"output {name!r} {lack}; `check --inputs` takes real ones"
