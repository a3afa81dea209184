"""A model's inputs and expected outputs, as ONNX's and ORT's own test runners take them."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ort_roundtrip.checks.reference import reference_outputs
from ort_roundtrip.checks.run import run_case
from ort_roundtrip.engine.record import Record
from ort_roundtrip.errors import InputError
from ort_roundtrip.values.arrays import Outputs, Sizes, arrays


def write_test_data(failed: Record, folder: Path) -> None:
    """Write the inputs that show the fault, and the source model's right outputs if known."""
    mismatch, graph = failed.failure.mismatch, failed.source.model.graph
    sizes = mismatch.sizes if mismatch else failed.main_sizes
    weights = {tensor.name for tensor in graph.initializer}
    # ONNX's runner goes by position, among the inputs that have no default.
    inputs = sorted(graph.input, key=lambda value: value.name in weights)
    folder.mkdir(exist_ok=True)
    _write(folder, "input", inputs, failed.feeds[sizes])
    _write(folder, "output", graph.output, dict(arrays(_right_outputs(failed, sizes))))


def _right_outputs(failed: Record, sizes: Sizes) -> Outputs:
    mismatch = failed.failure.mismatch
    if mismatch and mismatch.expectation.basis != "tool":
        return mismatch.expectation.outputs[sizes]
    if sound := [done for done in failed.steps[:2] if not done.step and not done.failures]:
        return dict(sound[-1].outputs).get(sizes, {})
    if failed.runtimes.are_two and not failed.failure.cost:
        alone = failed.runtimes.alone(failed.runtimes.baseline)
        with suppress(InputError), run_case(failed.case, alone, failed.source, stages=1) as theirs:
            if theirs.steps and not theirs.last.failures:
                return dict(theirs.last.outputs).get(sizes, {})
    has_reference = failed.oracle.has_reference and not failed.failure.cost
    return reference_outputs(failed.source.model, failed.feeds[sizes]) if has_reference else {}


def _write(
    folder: Path, role: str, declared: Iterable[onnx.ValueInfoProto], parts: Mapping[str, Any]
) -> None:
    """Write each tensor and each sequence of tensors. The runners take no other kind."""
    for number, value in enumerate(declared):
        name, items = value.name, value.type.sequence_type.elem_type
        path = folder / f"{role}_{number}.pb"
        if name in parts and (code := value.type.tensor_type.elem_type):
            with suppress(TypeError, ValueError, NotImplementedError):
                onnx.save_tensor(numpy_helper.from_array(_typed(parts[name], code), name), path)
        elif f"{name}[0]" in parts and (code := items.tensor_type.elem_type):
            names = (f"{name}[{index}]" for index in range(len(parts)))
            sequence = [_typed(parts[each], code) for each in names if each in parts]
            path.write_bytes(numpy_helper.from_list(sequence, name).SerializeToString())


def _typed(array: Any, code: int) -> Any:
    """Restore a type that numpy lacks, which the worker gives as bits or as float32."""
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(code))
    is_bits = dtype.isbuiltin != 1 and array.dtype.kind == "u"
    return array.view(dtype) if is_bits else array.astype(dtype, copy=False)
