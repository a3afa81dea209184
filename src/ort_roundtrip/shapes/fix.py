"""Write known input shapes into a graph."""

from collections.abc import Mapping, Sequence

import onnx

from ort_roundtrip.errors import InputError
from ort_roundtrip.storage.walk import bodies

Shapes = Mapping[str, Sequence[int]]
Dimension = onnx.TensorShapeProto.Dimension


def is_free(dim: Dimension) -> bool:
    # Some exporters write -1 for a free dimension.
    return not dim.HasField("dim_value") or dim.dim_value < 0


def free_dimensions(model: onnx.ModelProto, shapes: Shapes) -> list[tuple[str, int, Dimension]]:
    """Each free dimension of the inputs in `shapes`, after its input's name and its axis."""
    return [
        (value.name, axis, dim)
        for value in model.graph.input
        if value.name in shapes
        for axis, dim in enumerate(value.type.tensor_type.shape.dim)
        if is_free(dim)
    ]


def named_sizes(model: onnx.ModelProto, shapes: Shapes) -> dict[str, int]:
    """The size that `shapes` gives to each named dimension."""
    sizes: dict[str, int] = {}
    for name, axis, dim in free_dimensions(model, shapes):
        size = shapes[name][axis]
        if dim.dim_param and sizes.setdefault(dim.dim_param, size) != size:
            raise InputError(
                f"Dimension {dim.dim_param!r} cannot be both {sizes[dim.dim_param]} and {size}."
            )
    return sizes


def fix_shapes(model: onnx.ModelProto, shapes: Shapes) -> None:
    """Give the inputs these shapes, and fix their named dimensions wherever else they appear."""
    sizes = named_sizes(model, shapes)
    for name, axis, dim in free_dimensions(model, shapes):
        dim.dim_value = shapes[name][axis]
    for body in bodies(model):
        values = list(body.value_info)
        if isinstance(body, onnx.GraphProto):
            values += [*body.input, *body.output]
        for dim in (dim for value in values for dim in value.type.tensor_type.shape.dim):
            if dim.dim_param in sizes:
                dim.dim_value = sizes[dim.dim_param]
