"""Derive inputs from a graph: valid ones, which also show a damaged weight."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
import onnx
from onnx import helper

from ort_roundtrip.errors import InputError
from ort_roundtrip.graphs.dtypes import Array
from ort_roundtrip.values.models import ModelFile


def derive_inputs(
    model: onnx.ModelProto, given: ModelFile, sizes: Sequence[int], seed: int
) -> dict[str, Array]:
    """The free dimensions that `given` leaves open take `sizes` in turn."""
    rng, next_size = np.random.default_rng([seed, *sizes]), cycle(sizes)
    named, shapes = dict(given.dims), dict(given.shapes)
    tables = {tensor.name: tensor for tensor in model.graph.initializer}
    feeds = {}
    for value in (value for value in model.graph.input if value.name not in tables):
        if not value.type.tensor_type.HasField("shape"):
            raise InputError(f"Cannot guess input {value.name!r}: it is no tensor of known rank.")
        shape = []
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param and dim.dim_param not in named:
                named[dim.dim_param] = next(next_size)
            is_fixed = dim.HasField("dim_value") and dim.dim_value >= 0
            shape.append(dim.dim_value if is_fixed else named.get(dim.dim_param) or next(next_size))
        shape = list(shapes.get(value.name, shape))
        dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        entries = [
            tables[node.input[0]].dims[0]
            for node in model.graph.node
            if node.op_type == "Gather" and node.input[1] == value.name and node.input[0] in tables
        ]
        if dtype.kind == "f":
            values: Array = rng.standard_normal(shape)
        else:
            values = rng.integers(0, min(entries), shape) if entries else np.ones(shape)
        feeds[value.name] = np.asarray(values).astype(dtype)
    return feeds
