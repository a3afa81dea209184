"""Models with a free number of rows, on which the tests of `rewrite` fix shapes."""

import os

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
ort = pytest.importorskip("onnxruntime")

OPSETS = '"" : 18, "com.microsoft" : 1, "local" : 1'
RNG = np.random.default_rng(0)
CONSTANTS = """
    float step = {0.05}, uint8 middle = {128}, float zero = {0}, int64[1] first = {0},
    int64[1] second = {1}, int64[1] far = {99}, int64[2] outer = {0, 1}, int64 once = {1},
    bool yes = {1}"""
# Divides by the number of rows, so a wrong size that ORT folds is a wrong answer.
BY_ROWS = "{y}s = Shape<end = 1>({x}) {y}f = Cast<to = 1>({y}s) {y} = Div({x}, {y}f)"
KEEP_SOME = """{y}m = ReduceSum<keepdims = 0>({x}, second) {y}g = Greater({y}m, zero)
    {y} = Compress<axis = 0>({x}, {y}g)"""
# Over an even number of rows, onnx's inference counts one window more than the kernel does.
POOL = """{y}u = Unsqueeze({x}, outer)
    {y}p = MaxPool<kernel_shape = [1, 1], strides = [2, 1], ceil_mode = 1>({y}u)
    {y} = Squeeze({y}p, outer)"""


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def parse(signature, nodes, declared="", functions="", **weights):
    model = onnx.parser.parse_model(
        f"<ir_version: 10, opset_import: [{OPSETS}]> g {signature}"
        f"<{CONSTANTS}{declared and ', '}{declared}> {{{nodes}}} {functions}"
    )
    model.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in weights.items())
    return model


def save(*parts, **weights):
    onnx.save(parse(*parts, **weights), "m.onnx")


def answers(model, feed, level="ENABLE_ALL"):
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, f"ORT_{level}")
    # That pass aborts the process, as the known bug propagated-pair-captured has it.
    disabled = ["QDQPropagationTransformer"]
    return ort.InferenceSession(model, options, disabled_optimizers=disabled).run(None, feed)


def assert_alike(got, wanted):
    for have, want in zip(got, wanted, strict=True):
        np.testing.assert_allclose(have, want, rtol=1e-4, atol=1e-5, strict=True)


def save_with_reused_name():
    nodes = KEEP_SOME.format(x="x", y="some") + BY_ROWS.format(x="some", y=" y")
    save("(float[n, 4] x) => (float[m, 4] y, float[n, 4] some)", nodes)


def save_with_stale_length():
    nodes = "t = Tanh(x) y = Add(t, x)"
    save("(float[b, n, 4] x) => (float[b, 9, 4] y)", nodes, "float[b, 9, 4] t")


def save_with_pool():
    nodes = POOL.format(x="x", y="half") + BY_ROWS.format(x="half", y=" y")
    save("(float[n, 4] x) => (float[m, 4] y)", nodes)
