"""Compare the weights of two regions, as the numbers that they stand for once dequantized."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import onnx
from onnx import NodeProto, numpy_helper

from ort_roundtrip.checks.compare import gaps, is_rounded, magnitudes, ordinary
from ort_roundtrip.storage.walk import held_tensors
from ort_roundtrip.values.arrays import Array

# Stands for an infinite error, which JSON cannot hold.
_LARGEST_ERROR = 1e9
# A tensor may be all mask, which a float16 copy holds as a far smaller number.
_LEAST_MASK = 1e9


def relative_error(want: Array, have: Array) -> float:
    """Return |have - want| / |want| in the L2 norm, without masks, or the share of wrong labels."""
    if want.shape != have.shape:
        return 1.0
    if not is_rounded(want.dtype) or not is_rounded(have.dtype):
        return float(np.mean(want != have)) if want.size else 0.0
    kept = ordinary(want) & (magnitudes(want) < _LEAST_MASK)
    error, size = (np.linalg.norm(a[kept].astype(float)) for a in (gaps(want, have), want))
    return min(float(error / (size or 1)), _LARGEST_ERROR)


def constants_of(region: onnx.ModelProto) -> dict[str, Array]:
    held = (each for each in held_tensors(region) if each.place in ("initializer", "attribute"))
    return {each.name: numpy_helper.to_array(each.tensor) for each in held}


def weight_errors(first: onnx.ModelProto, second: onnx.ModelProto) -> dict[str, float]:
    """Return the error of each weight of `first` that differs from one of its size in `second`."""
    errors, others = {}, dict(_weights(second))
    for name, want in _weights(first):
        if alike := [other for other, have in others.items() if have.size == want.size]:
            have = others.pop(name if name in alike else alike[0])
            # Quantizers transpose a Gemm's weight.
            forms = (
                each for each in (have, have.T) if each.squeeze().shape == want.squeeze().shape
            )
            errors[name] = min((relative_error(want.ravel(), a.ravel()) for a in forms), default=0)
    return {name: error for name, error in errors.items() if error}


def _weights(region: onnx.ModelProto) -> Iterator[tuple[str, Array]]:
    left, nodes = constants_of(region), region.graph.node
    # A MatMulInteger or a Gather of integers leaves the scale to another node.
    spare = [name for n in nodes if n.op_type in ("Mul", "DequantizeLinear") for name in n.input]
    for node, at, name in ((n, *each) for n in nodes for each in enumerate(n.input)):
        if name in left and left[name].size > 1 and _is_quantized(left[name], node):
            stored = left.pop(name)
            near = [n for n in (*node.input[at + 1 :], *spare) if n in left]
            scale = next((n for n in near if left[n].dtype.kind == "f"), "")
            zeros = [n for n in near if left[n].dtype == stored.dtype][:1]
            # An operator that stores its weight in a way of its own is left out.
            with suppress(LookupError, ValueError):
                yield name, _dequantized(node, stored, left[scale], [left[n] for n in zeros])
            left = {n: a for n, a in left.items() if n not in (scale, *zeros)}
    floats = ((n, a) for n, a in left.items() if a.size > 1 and "float" in a.dtype.name)
    yield from ((name, array.astype(np.float32, copy=False)) for name, array in floats)


def _is_quantized(weight: Array, reader: NodeProto) -> bool:
    is_narrow = weight.dtype.itemsize == 1 and weight.dtype.kind != "b"
    return is_narrow or reader.op_type == "DequantizeLinear"


def _dequantized(node: NodeProto, stored: Array, scale: Array, zeros: Sequence[Array]) -> Array:
    given = {each.name: each.i for each in node.attribute}
    if node.op_type == "MatMulNBits":
        bits, rows = given.get("bits", 4), given["N"]
        stored, scale = _unpacked(stored, bits, rows), scale.reshape(rows, -1)
        middle = np.full(scale.shape, 2 ** (bits - 1))
        zeros = [_unpacked(zeros[0], bits, rows) if zeros else middle]
    is_by_rows = "Conv" in node.op_type or given.get("transB")
    usual = 1 if node.op_type == "DequantizeLinear" else 0 if is_by_rows else -1
    axis = given.get("quantize_axis", given.get("axis", usual))

    def spread(array: Array) -> Array:
        if array.size > 1 and (block := given.get("block_size")):
            array = array.take(np.arange(stored.shape[axis]) // block, axis)
        elif array.size > 1:
            array = array.reshape(-1, *[1] * (stored.ndim - 1 - axis % stored.ndim))
        return array.astype(np.float32)

    numbers: Array = (stored.astype(np.float32) - sum(map(spread, zeros))) * spread(scale)
    return numbers[:, : given["K"]].T if node.op_type == "MatMulNBits" else numbers


def _unpacked(packed: Array, bits: int, rows: int) -> Array:
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    return np.reshape(packed.reshape(rows, -1, 1) >> shifts & (2**bits - 1), (rows, -1))
