"""Write known input shapes into a graph."""

from collections.abc import Iterator, Mapping

import onnx

from ort_roundtrip.shapes.dimensions import (
    Dimension,
    dims_of,
    has_rank,
    is_free,
    requested_sizes,
    size_of,
)
from ort_roundtrip.shapes.dimensions import Shapes as Shapes
from ort_roundtrip.storage.walk import Body, bodies


def free_dimensions(model: onnx.ModelProto, shapes: Shapes) -> list[tuple[str, int, Dimension]]:
    """Each free dimension of the inputs in `shapes`, after its input's name and its axis."""
    return [
        (value.name, axis, dim)
        for value in model.graph.input
        if value.name in shapes
        for axis, dim in enumerate(dims_of(value))
        if is_free(dim)
    ]


def named_sizes(model: onnx.ModelProto, shapes: Shapes) -> dict[str, int]:
    """The size that `shapes` gives to each named dimension."""
    return requested_sizes(model, shapes, {})


def fix_shapes(
    model: onnx.ModelProto,
    shapes: Shapes,
    dims: Mapping[str, int] | None = None,
    inputs_only: bool = False,
) -> None:
    """Give the inputs these shapes, and fix their named dimensions wherever else they appear."""
    sizes = requested_sizes(model, shapes, dims or {})
    for value in model.graph.input:
        if value.name in shapes and not has_rank(value):
            value.type.tensor_type.shape.dim.extend(Dimension() for _ in shapes[value.name])
            value.type.tensor_type.shape.SetInParent()
    for name, axis, dim in free_dimensions(model, shapes):
        dim.dim_value = shapes[name][axis]
    everywhere = (value for body in bodies(model) for value in declared_in(body))
    for value in model.graph.input if inputs_only else everywhere:
        for dim in dims_of(value):
            if dim.dim_param and (size := size_of(dim.dim_param, sizes)) is not None:
                dim.dim_value = size


def declared_in(body: Body) -> Iterator[onnx.ValueInfoProto]:
    yield from body.value_info
    if isinstance(body, onnx.GraphProto):
        yield from (*body.input, *body.output)
