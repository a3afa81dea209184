"""No claim that a model makes about its shapes makes `rewrite` change an answer."""

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, assume, given, seed, settings
from hypothesis import strategies as st
from row_models import BY_ROWS, KEEP_SOME, OPSETS, POOL, answers, assert_alike, parse

from ort_roundtrip.cli import main


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


# Each takes and gives floats in four columns.
LAYERS = [
    "{y} = Tanh({x})",
    "{y} = Concat<axis = 0>({x}, {x})",
    "{y} = Slice({x}, second, far, first, second)",
    "{y} = Add({x}, shift)",
    "{y} = com.microsoft.Gelu({x})",
    "{y} = com.microsoft.FusedMatMul<transB = 1>({x}, w)",
    """{y}q = QuantizeLinear({x}, step, middle)
    {y}p = com.microsoft.QGemm({y}q, step, middle, codes, step, middle, , step, middle)
    {y} = DequantizeLinear({y}p, step, middle)""",
    """{y}u = Unsqueeze({x}, first) {y}q = QuantizeLinear({y}u, step, middle)
    {y}p = com.microsoft.QLinearGlobalAveragePool<channels_last = 1>(
        {y}q, step, middle, step, middle)
    {y}d = DequantizeLinear({y}p, step, middle) {y} = Squeeze({y}d, first)""",
    KEEP_SOME,
    BY_ROWS,
    BY_ROWS,
]
CAPTURED = "step, middle, zero, first, second, far, outer, shift, w, codes"
CLAIMS = st.sampled_from(["[?, ?]", "[n, 4]", "[n, 4]", "[n, n]", "[9, 4]", "[n, 9]", "[k, 9]"])


@st.composite
def annotated_models(draw, layers):
    """Draw a chain of layers, some inside an If, a Loop or a function, with arbitrary claims."""
    nodes, declared, functions = [], [], []
    for index, layer in enumerate(draw(st.lists(st.sampled_from(layers), min_size=2, max_size=5))):
        x, y, claim = f"v{index}", f"v{index + 1}", f"float{draw(CLAIMS)}"
        owner = draw(st.sampled_from(["main", "main", "if", "loop", "function"]))
        inner = f"<float{draw(CLAIMS)} {y}a> {{{layer} {y}b = Identity({y}a)}}"
        inner = inner.replace("{y}", f"{y}a").replace("{x}", x if owner == "if" else f"{y}x")
        if owner == "main":
            nodes.append(layer.format(x=x, y=y))
        elif owner == "if":
            branch = f"b () => ({claim} {y}b) {inner}"
            nodes.append(f"{y} = If(flag) <then_branch = {branch}, else_branch = {branch}>")
        elif owner == "loop":
            ends = f"(int64 i, bool c, {claim} {y}x) => (bool c, {claim} {y}b)"
            nodes.append(f"{y} = Loop(once, yes, {x}) <body = b {ends} {inner}>")
        else:
            header = f'<domain: "local", opset_import: [{OPSETS}]> F{y} ({y}x, {CAPTURED})'
            functions.append(f"{header} => ({y}b) {inner}")
            nodes.append(f"{y} = local.F{y}({x}, {CAPTURED})")
        declared.append(f"float{draw(CLAIMS)} {y}")
    # A wrong rank on a value that a node reads can abort ORT as it loads the source.
    output = draw(st.sampled_from([declared.pop(), f"float[n] {y}"]))
    signature = f"(float[n, 4] v0, bool flag, float[n, 4] shift) => ({output})"
    rng = np.random.default_rng(1)
    weights = {"shift": rng.random((1, 4), np.float32), "w": rng.random((4, 4), np.float32)}
    weights["codes"] = rng.integers(120, 140, (4, 4), np.uint8)
    return parse(signature, " ".join(nodes), ", ".join(declared), " ".join(functions), **weights)


def rewritten_in_place(model, rows, *flags):
    """Return the exit code, having asserted that the file answers as it did whatever that is."""
    x = np.random.default_rng(rows).standard_normal((rows, 4), np.float32)
    feed = {"v0": x, "flag": np.array(True)}
    onnx.save(model, "m.onnx")
    try:
        wanted = answers("m.onnx", feed)
        assert_alike(wanted, answers("m.onnx", feed, "DISABLE_ALL"))
    except Exception:
        # The claims mislead ORT about the source already, so it has no right answer to keep.
        assume(False)
    code = main(["rewrite", "m.onnx", "m.onnx", f"--dim=n={rows}", *flags])
    assert_alike(answers("m.onnx", feed), wanted)
    return code


ANY_SPEED = [HealthCheck.too_slow, HealthCheck.filter_too_much, HealthCheck.function_scoped_fixture]


@seed(1)
@settings(max_examples=100, suppress_health_check=ANY_SPEED)
@given(model=annotated_models(LAYERS), rows=st.integers(2, 6))
def test_no_annotation_causes_a_refusal_or_another_answer(model, rows):
    assert rewritten_in_place(model, rows, "--no-verify") == 0


@pytest.mark.slow
@seed(1)
@settings(max_examples=12, suppress_health_check=ANY_SPEED)
@given(model=annotated_models([POOL, BY_ROWS, *LAYERS[4:7]]), rows=st.sampled_from([4, 6]))
def test_where_inference_is_wrong_too_no_model_is_left_that_answers_otherwise(model, rows):
    assert rewritten_in_place(model, rows) in (0, 1)
