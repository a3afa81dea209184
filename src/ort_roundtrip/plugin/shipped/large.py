"""A model that is too large for a recipe, whose baseline would have to be a single file."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper

_WIDTH, _LAYERS = 8192, 12


@pytest.fixture(scope="session")
def large_model() -> Iterator[Path]:
    """A chain of MatMuls with 3 GiB of weights in a data file, where protobuf's limit is 2."""
    # Not tmp_path, which pytest keeps after the run.
    with tempfile.TemporaryDirectory(prefix="ort-large-") as folder:
        yield _write_chain(Path(folder))


def _write_chain(folder: Path) -> Path:
    rng, weights = np.random.default_rng(0), []
    with (folder / "large.data").open("wb") as stream:
        for layer in range(_LAYERS):
            values = rng.random((_WIDTH, _WIDTH), np.float32)
            # A variance of 1 / width keeps each layer's outputs as large as its inputs.
            values -= 0.5
            values *= (12 / _WIDTH) ** 0.5
            weight = TensorProto(name=f"w{layer}", data_type=TensorProto.FLOAT, dims=values.shape)
            weight.data_location = TensorProto.EXTERNAL
            place = {"location": "large.data", "offset": stream.tell(), "length": values.nbytes}
            for key, value in place.items():
                weight.external_data.add(key=key, value=str(value))
            stream.write(values.data)
            weights.append(weight)
    first, last = (
        helper.make_tensor_value_info(f"x{layer}", TensorProto.FLOAT, ["batch", _WIDTH])
        for layer in (0, _LAYERS)
    )
    nodes = [helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"x{n + 1}"]) for n in range(_LAYERS)]
    graph = helper.make_graph(nodes, "chain", [first], [last], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    (folder / "large.onnx").write_bytes(model.SerializeToString())
    return folder / "large.onnx"
