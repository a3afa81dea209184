"""Element types, and random values for each."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper

from ort_roundtrip.values.arrays import Array


class Dtype(NamedTuple):
    code: int
    bits: int
    # The first opset in which every operator that the blocks use takes this type.
    opset: int = 13
    # numpy has the type, so ORT's Python API can take and return it.
    native: bool = True

    @property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(helper.tensor_dtype_to_np_dtype(self.code))


DTYPES = {
    "float32": Dtype(TensorProto.FLOAT, 32),
    "float16": Dtype(TensorProto.FLOAT16, 16),
    "float64": Dtype(TensorProto.DOUBLE, 64),
    "bfloat16": Dtype(TensorProto.BFLOAT16, 16, opset=16, native=False),
    "float8e4m3": Dtype(TensorProto.FLOAT8E4M3FN, 8, opset=19, native=False),
    "float8e5m2": Dtype(TensorProto.FLOAT8E5M2, 8, opset=19, native=False),
    "int64": Dtype(TensorProto.INT64, 64),
    "int32": Dtype(TensorProto.INT32, 32),
    "int16": Dtype(TensorProto.INT16, 16),
    "int8": Dtype(TensorProto.INT8, 8),
    "uint64": Dtype(TensorProto.UINT64, 64),
    "uint8": Dtype(TensorProto.UINT8, 8),
    "int4": Dtype(TensorProto.INT4, 4, opset=21, native=False),
    "uint4": Dtype(TensorProto.UINT4, 4, opset=21, native=False),
    "bool": Dtype(TensorProto.BOOL, 8),
    "string": Dtype(TensorProto.STRING, 128),
}
FLOATS = ("float32", "float16", "float64")


def small_values(rng: np.random.Generator, shape: Sequence[int], dtype: str) -> Array:
    """Integers so small that sums of their products are exact in any order, even in float16."""
    low = 0 if dtype.startswith("u") else -2
    return rng.integers(low, low + 5, shape, np.int8).astype(DTYPES[dtype].numpy)


def revealing_values(rng: np.random.Generator, shape: Sequence[int], dtype: str) -> Array:
    """Values that use all their bits, for weights that are moved but never summed."""
    kind = DTYPES[dtype]
    if dtype == "string":
        numbers = rng.integers(0, 10_000, int(np.prod(shape)))
        words = [f"entrée {number}\n" * (number % 3) for number in numbers]
        return np.array(words, object).reshape(shape)
    if dtype == "bool":
        return np.asarray(rng.integers(0, 2, shape, np.int8)).astype(bool)
    if "float" in dtype:
        return np.asarray(rng.random(shape, np.float32) * 16 - 8).astype(kind.numpy)
    span = 1 << min(kind.bits, 24)
    low = 0 if dtype.startswith("u") else -span // 2
    return np.asarray(rng.integers(low, low + span, shape, np.int32)).astype(kind.numpy)
