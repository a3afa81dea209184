"""`rewrite` keeps a tensor's bytes in every place where ONNX's schema allows one."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import example, given, seed, settings
from hypothesis import strategies as st
from onnx import AttributeProto, TensorProto, helper, numpy_helper

ATTRIBUTE_TYPES = {"t": "TENSOR", "g": "GRAPH"}
TYPES = sorted(set(helper.get_all_tensor_dtypes()) - {TensorProto.STRING})


def routes(descriptor=onnx.ModelProto.DESCRIPTOR, passed=()):
    """Each chain of fields that ends in a tensor, with no kind of message in it thrice."""
    if descriptor.name == "TensorProto":
        yield ()
    elif passed.count(descriptor.name) < 2:
        for field in (field for field in descriptor.fields if field.message_type):
            onward = routes(field.message_type, (*passed, descriptor.name))
            yield from ((field.name, *rest) for rest in onward)


ROUTES = list(routes())


def plant(model, route, name):
    """A new tensor at the end of the route, and how to find it again."""
    message, address = model, []
    for field in route:
        if isinstance(message, AttributeProto):
            message.type = getattr(AttributeProto, ATTRIBUTE_TYPES.get(field, field.upper()))
        message = getattr(message, field)
        address.append((field, len(message) if hasattr(message, "add") else None))
        message = message.add() if hasattr(message, "add") else message
        if hasattr(message, "name") and not message.name:
            message.name = name
        if isinstance(message, onnx.NodeProto):
            message.op_type = "Constant"
            message.output.append(name)
    return message, address


def bytes_at(path, address):
    message = onnx.ModelProto.FromString(path.read_bytes())
    for field, index in address:
        message = getattr(message, field) if index is None else getattr(message, field)[index]
    if message.data_location != TensorProto.EXTERNAL:
        return message.raw_data
    keys = {entry.key: entry.value for entry in message.external_data}
    return (path.parent / keys["location"]).read_bytes()[int(keys["offset"]) :][
        : int(keys["length"])
    ]


def test_the_schema_is_read_to_its_corners():
    assert {
        ("functions", "attribute_proto", "t"),
        ("functions", "attribute_proto", "graphs", "sparse_initializer", "indices"),
        ("training_info", "initialization", "node", "attribute", "sparse_tensors", "values"),
    } <= set(ROUTES)


@seed(1)
@settings(max_examples=20)
@given(
    chosen=st.lists(st.sampled_from(ROUTES), min_size=1, max_size=12),
    min_size=st.sampled_from([0, 64, 1024]),
    number=st.integers(0, 1000),
)
@example(chosen=ROUTES, min_size=0, number=0)
@pytest.mark.parametrize("out", ["in/m.onnx", "out/m.onnx"], ids=["in-place", "elsewhere"])
def test_no_tensor_is_left_behind(command, tmp_path_factory, out, chosen, min_size, number):
    folder, rng = tmp_path_factory.mktemp("places"), np.random.default_rng(number)
    model = onnx.ModelProto(ir_version=10, opset_import=[helper.make_opsetid("", 21)])
    model.graph.name = "g"
    data, planted = b"", []
    for index, route in enumerate(chosen):
        tensor, address = plant(model, route, f"t{index}")
        tensor.data_type, tensor.data_location = rng.choice(TYPES), TensorProto.EXTERNAL
        tensor.dims.append(rng.integers(1, 300))
        zeros = np.zeros(tensor.dims, helper.tensor_dtype_to_np_dtype(tensor.data_type))
        content = rng.bytes(len(numpy_helper.from_array(zeros).raw_data))
        keys = {"location": "m.onnx.data", "offset": len(data), "length": len(content)}
        for key, value in keys.items():
            tensor.external_data.add(key=key, value=str(value))
        data += content
        planted.append((address, content))
    (folder / "in").mkdir()
    (folder / "in/m.onnx").write_bytes(model.SerializeToString())
    (folder / "in/m.onnx.data").write_bytes(data)
    command("rewrite", folder / "in/m.onnx", folder / out, f"--min-size={min_size}")
    for address, content in planted:
        assert bytes_at(Path(folder, out), address) == content, address
