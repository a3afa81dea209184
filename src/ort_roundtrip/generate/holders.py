"""The ways in which a graph can hold a constant."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ort_roundtrip.generate.scope import Scope
from ort_roundtrip.values.arrays import Array

# Typed fields are filled one element at a time, which is too slow for the largest weights.
_MOST_TYPED_ELEMENTS = 20_000
_LIST_ATTRIBUTES = {"float32": "value_float", "int64": "value_int", "object": "value_string"}


def hold(scope: Scope, stem: str, values: Array, holder: str, encoding: str) -> str:
    """Put `values` into `scope` as nearly in the asked way as ONNX allows, and return the name."""
    can_be_sparse = values.ndim > 0 and values.size > 0 and values.dtype.kind in "fiub"
    # float8e5m2 claims the kind "f".
    if holder.startswith("sparse") and can_be_sparse and values.dtype.isbuiltin == 1:
        # ONNX's own inference checks a function, and takes no sparse initializer as an operand.
        as_node = holder == "sparse-constant" or scope.is_within_function
        return _sparse(scope, stem, values, encoding, as_node)
    if holder == "constant-list" and _fits_a_list(values):
        attribute = _LIST_ATTRIBUTES[values.dtype.name] + "s" * values.ndim
        return scope.op("Constant", **{attribute: values.tolist()})
    if holder.startswith("overrid") and scope.is_function and stem == "weight":
        return _from_caller(scope, tensor("", values, encoding))
    if "constant" in holder or scope.is_function:
        return scope.op("Constant", value=tensor("", values, encoding))
    name = scope.name(stem)
    scope.initializers.append(tensor(name, values, encoding))
    if holder.startswith("overrid") and scope.parent is None:
        scope.declare_input(name, values)
        # The Python API makes an OrtValue only from numbers that numpy has.
        if holder == "overridden" and values.dtype.isbuiltin == 1 and values.dtype != object:
            # Other values from the same range, so that the block's arithmetic still holds.
            scope.draft.feeds[name] = np.array(np.flip(values)) if stem == "weight" else values
    return name


def tensor(name: str, values: Array, encoding: str) -> onnx.TensorProto:
    if encoding == "raw" or values.size > _MOST_TYPED_ELEMENTS or values.dtype == object:
        return numpy_helper.from_array(values, name)
    code = helper.np_dtype_to_tensor_dtype(values.dtype)
    return helper.make_tensor(name, code, values.shape, values.ravel())


def _from_caller(scope: Scope, value: onnx.TensorProto) -> str:
    """Hold a weight in an attribute of the call, a function's form of an overridable one."""
    name = scope.op("Constant")
    scope.attributes[f"{name}_value"] = value
    scope.nodes[-1].attribute.add(
        name="value", type=onnx.AttributeProto.TENSOR, ref_attr_name=f"{name}_value"
    )
    return name


def _fits_a_list(values: Array) -> bool:
    small = values.ndim <= 1 and 0 < values.size <= _MOST_TYPED_ELEMENTS
    return small and values.dtype.name in _LIST_ATTRIBUTES


def _sparse(scope: Scope, stem: str, values: Array, encoding: str, as_node: bool) -> str:
    name = scope.name(stem)
    indices = np.flatnonzero(values).astype(np.int64)
    if not indices.size:
        indices = np.zeros(1, np.int64)
    sparse = helper.make_sparse_tensor(
        tensor(name, values.ravel()[indices], encoding),
        tensor(f"{name}_at", indices, encoding),
        values.shape,
    )
    if as_node:
        return scope.op("Constant", sparse_value=sparse)
    scope.sparse.append(sparse)
    return name
