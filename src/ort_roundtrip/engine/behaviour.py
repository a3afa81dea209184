"""What must be learnt about a user's model before it can judge a runtime."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import cycle, islice

import numpy as np
import onnx

from ort_roundtrip.engine.record import Behaviour, Record
from ort_roundtrip.engine.recorder import Recorder
from ort_roundtrip.inputs.noise import random_nodes
from ort_roundtrip.shapes.dimensions import fits, reused_names, shape_text
from ort_roundtrip.shapes.types import dtype_name
from ort_roundtrip.text import listed
from ort_roundtrip.values.arrays import Array, Outputs, Sizes, arrays, unequal_axes

# A random output with few possible values or lengths can come out the same several times.
_RANDOM_REPEATS = 16


def runs_to_study(record: Record) -> list[Sizes]:
    """Return each set of inputs, and then some again, to see whether the outputs repeat."""
    repeats = _RANDOM_REPEATS if _random_operators(record) else 1
    return list(islice(cycle(record.feeds), len(record.feeds) + repeats))


def study(recorder: Recorder) -> Behaviour:
    """Read the model's behaviour from the runs that `runs_to_study` asks for."""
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
    """Return each output of each run as numbers. Floats that numpy lacks arrive as bits."""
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
    model, feed = record.source.model, next(iter(record.feeds.values()))
    yield from reused_names(model, {name: array.shape for name, array in feed.items()})
    for value in model.graph.output:
        for array in (a for a in values.get(value.name, ()) if not fits(value, a.shape)):
            stated = f"output {value.name!r} is declared as {shape_text(value)}"
            yield f"{stated}, but its node gives {list(array.shape)}"
            break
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
