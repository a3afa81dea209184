"""A fault to plant: a fusion that ORT does not have.

It is right on its pattern, and wrong if the difference has a second reader.
"""

import os
from pathlib import Path

import onnx
import onnxruntime as ort

LOGGED_AS = "NegSubFusion"
plain_init = ort.InferenceSession.__init__


def fused(given):
    content = given if isinstance(given, bytes) else Path(given).read_bytes()
    if content[4:8] == b"ORTM" or b"location" in content:
        return None
    model = onnx.load_from_string(content)
    subs = {node.output[0]: node for node in model.graph.node if node.op_type == "Sub"}
    for node in model.graph.node:
        if node.op_type == "Neg" and (sub := subs.get(node.input[0])):
            sub.input.reverse()
            node.op_type = "Identity"
            return model.SerializeToString()
    return None


def init(self, given, options=None, *arguments, **keywords):
    is_on = options and options.graph_optimization_level != ort.GraphOptimizationLevel(0)
    is_on = is_on and "NegSubFusion" not in keywords.get("disabled_optimizers", ())
    if is_on and (content := fused(given)):
        given = content
        os.write(2, f"GraphTransformer {LOGGED_AS} modified: 1\n".encode())
    plain_init(self, given, options, *arguments, **keywords)


ort.InferenceSession.__init__ = init
