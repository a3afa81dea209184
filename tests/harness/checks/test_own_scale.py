"""A large value that an element is not computed from never changes the verdict on it."""

import numpy as np
import onnx
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from onnx import numpy_helper

from ort_roundtrip.settings import Settings
from ort_roundtrip.triage.run import open_run
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.models import ModelFile, Mutant
from ort_roundtrip.values.steps import Reload, Substitute

HEAD = '<ir_version: 8, opset_import: ["": 17]>'
# Each gives `y` from the logits `h`. `huge` has one value for each of their columns.
ENDINGS = {
    "plain": "y = Identity(h)",
    "mask": "y = Add(h, huge)",
    "columns": "far = Mul(x, far_scale) y = Concat <axis = 1> (h, far, far, far)",
}
# ORT's layer norm fusion takes any exponent for 2, which is a real fault with an exponent of 4.
NORM = """
    m = ReduceMean <axes = [-1]> (x) d = Sub(x, m) p = Pow(d, exponent)
    v = ReduceMean <axes = [-1]> (p) e = Add(v, epsilon) s = Sqrt(e) n = Div(d, s)
    g = Mul(n, gain) a = Add(g, bias) h = MatMul(a, w)
"""
# The same sum in two orders. Each pair of terms nearly cancels.
ORDERS = ("h = MatMul(x, w)", "l = MatMul(x, plus) r = MatMul(x, minus) h = Add(l, r)")


def write(path, body, ending, masked, size, **weights):
    rng = np.random.default_rng(0)
    model = onnx.parser.parse_model(
        f"{HEAD} g (float[4, 16] x) => (float[4, ?] y) {{ {body} {ENDINGS[ending]} }}"
    )
    usual = {"epsilon": 1e-5, "gain": rng.normal(size=16), "bias": rng.normal(size=16)}
    usual |= {"w": rng.normal(size=(16, 24)), "huge": (np.arange(24) < masked) * size}
    read = {name for node in model.graph.node for name in node.input}
    for name, values in (usual | {"far_scale": size} | weights).items():
        if name in read:
            model.graph.initializer.append(numpy_helper.from_array(np.float32(values), name))
    onnx.save(model, path)
    return str(path)


@pytest.fixture(scope="module")
def status(tmp_path_factory):
    with open_run(Settings(tmp_path_factory.mktemp("out"), ledger="off")) as run:
        yield lambda case: run.triage.outcome(case).status


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


surroundings = st.tuples(
    st.sampled_from(list(ENDINGS)), st.integers(1, 22), st.sampled_from([-1e9, -1e4, 1e12, -3e37])
)
examples = settings(max_examples=12, deadline=None, database=None)


def compared(first, second, **tolerance):
    return Case(ModelFile(first, **tolerance), (Substitute(second), Reload()))


@seed(1)
@examples
@given(
    around=surroundings, error=st.sampled_from([1e-3, 1e-2, 1]), rtol=st.sampled_from([None, 1e-4])
)
def test_other_weights_fail_beside_any_large_values(status, folder, around, error, rtol):
    weights = np.random.default_rng(1).normal(size=(2, 16, 24))
    first = write(folder / "a.onnx", ORDERS[0], *around, w=weights[0])
    second = write(folder / "b.onnx", ORDERS[0], *around, w=weights[0] + error * weights[1])
    assert status(compared(first, second, rtol=rtol)) == "failed"


@seed(1)
@examples
@given(around=surroundings, rtol=st.sampled_from([None, 1e-4]))
def test_sums_that_cancel_pass_beside_any_large_values(status, folder, around, rtol):
    weights = np.random.default_rng(1).normal(size=(16, 24))
    plus, minus = (weights * (np.arange(16) % 2 == side)[:, None] for side in (0, 1))
    first = write(folder / "a.onnx", ORDERS[0], *around, w=weights)
    second = write(folder / "b.onnx", ORDERS[1], *around, plus=plus, minus=minus)
    assert status(compared(first, second, rtol=rtol)) == "passed"


@seed(1)
@examples
@given(around=surroundings, exponent=st.sampled_from([2, 4]))
def test_a_fusion_is_judged_alike_beside_any_large_values(status, folder, around, exponent):
    path = write(folder / "norm.onnx", NORM, *around, exponent=exponent)
    assert status(Case(ModelFile(path))) == ("passed" if exponent == 2 else "failed")


@pytest.mark.parametrize(("exponent", "expected"), [(2, "passed"), (4, "failed")])
def test_a_mutant_is_judged_beside_a_mask_too(status, exponent, expected):
    mask = ", ".join(["-1e9"] * 20 + ["0"] * 4)
    constants = (
        f"float exponent = {{{exponent}}}, float epsilon = {{1e-5}}, float[24] huge = {{{mask}}}"
    )
    weights = "float[16] gain, float[16] bias, float[16, 24] w"
    graph = f"g (float[4, 16] x) => (float[4, 24] y) <{constants}, {weights}>"
    assert status(Case(Mutant(f"{HEAD} {graph} {{ {NORM} {ENDINGS['mask']} }}"))) == expected
