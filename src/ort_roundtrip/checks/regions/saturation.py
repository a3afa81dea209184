"""Take the saturation out of a region's 8-bit products, to see whether that is all that differs."""

import numpy as np
import onnx
from onnx import numpy_helper

# Where each operator has its 8-bit weight, and the zero point of that.
_INTEGER_PRODUCTS = {
    "DynamicQuantizeMatMul": (1, 3),
    "MatMulInteger": (1, 3),
    "MatMulIntegerToFloat": (1, 5),
    "QGemm": (3, 5),
    "QLinearConv": (3, 5),
    "QLinearMatMul": (3, 5),
}


def make_weights_unsigned(region: onnx.ModelProto) -> bool:
    """Shift the signed weights of the 8-bit products, and their zero points, by 128.

    That means the same. But without VNNI, x86 sums each two products of a signed weight in 16
    bits, as ORT's docs say, and with an unsigned one it does not. Return whether there were any.
    """
    graph = region.graph
    signed = {t.name: numpy_helper.to_array(t) for t in graph.initializer if t.data_type == t.INT8}
    signed[""], before = np.zeros((), np.int8), len(graph.initializer)
    for node in (node for node in graph.node if node.op_type in _INTEGER_PRODUCTS):
        weight, zero = _INTEGER_PRODUCTS[node.op_type]
        names = [*node.input, *[""] * (zero + 1 - len(node.input))]
        if names[weight] in signed and names[zero] in signed:
            for at in (weight, zero):
                shifted = np.asarray(signed[names[at]].view(np.uint8) ^ np.uint8(128))
                names[at] = f"unsigned_{len(graph.initializer)}"
                graph.initializer.append(numpy_helper.from_array(shifted, names[at]))
            node.input[:] = names
    return len(graph.initializer) > before
