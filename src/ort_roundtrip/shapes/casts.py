"""Make a model take and give the float types that another one does."""

import onnx
from onnx import TensorProto, helper

from ort_roundtrip.shapes.dimensions import fed_inputs
from ort_roundtrip.shapes.graph import renamed
from ort_roundtrip.shapes.types import dtype_name

_FLOATS = {TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE}


def cast_like(model: onnx.ModelProto, other: onnx.ModelProto) -> list[str]:
    """Add a Cast to each input and output that `other` has in another float type, and name them."""
    graph = model.graph
    own, wanted = (
        {v.name: v.type.tensor_type.elem_type for v in (*fed_inputs(each), *each.graph.output)}
        for each in (model, other)
    )
    unlike = [name for name, code in own.items() if len({code, wanted.get(name)} & _FLOATS) == 2]
    if not unlike:
        return []
    inner = {name: f"{name}/{dtype_name(own[name])}" for name in unlike}
    body, outer = renamed(graph, inner), {new: name for name, new in inner.items()}
    for name, new in inner.items():
        if any(value.name == name for value in graph.input):
            body.node.insert(0, helper.make_node("Cast", [name], [new], to=own[name]))
        else:
            body.node.append(helper.make_node("Cast", [new], [name], to=wanted[name]))
    for value in (value for value in (*body.input, *body.output) if value.name in outer):
        value.name = outer[value.name]
        value.type.tensor_type.elem_type = wanted[value.name]
    graph.CopyFrom(body)
    return unlike
