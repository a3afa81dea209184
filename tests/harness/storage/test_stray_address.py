import numpy as np
from onnx import helper, numpy_helper

from ort_roundtrip.storage.audit import audit


def test_address_on_an_inline_tensor_is_found(tmp_path):
    """ORT 1.22 saves fused int4 weights so, and follows the address when it loads them."""
    weight = numpy_helper.from_array(np.ones(4, "float32"), "w")
    weight.external_data.add(key="location", value="*/_ORT_MEM_ADDR_/*")
    model = helper.make_model(helper.make_graph([], "g", [], [], [weight]))
    assert [(found.kind, found.tensor) for found in audit(model, tmp_path)] == [("address", "w")]
