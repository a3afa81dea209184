"""An answer that a release changed on purpose excuses that change, and no other wrong answer."""

from dataclasses import replace

import pytest
from packaging.version import Version

from ort_roundtrip import Case, Mutant
from ort_roundtrip.engine.record import Runtimes
from ort_roundtrip.runtime.runtime import open_runtime
from ort_roundtrip.triage.verdict import Triage

RECURRENT = """<ir_version: 8, opset_import: ["": 14]>
    g (float[2, 1, 1] x, float[1, {gates}, 1] w, float[1, {gates}, 1] r) => (y) {{
        y = {op} <hidden_size = 1, activations = [{activations}], activation_beta = [0.5]> (x, w, r)
    }}"""
GRAPHS = {
    "RNN": RECURRENT.format(op="RNN", gates=1, activations='"HardSigmoid"'),
    "GRU": RECURRENT.format(op="GRU", gates=3, activations='"HardSigmoid", "Tanh"'),
    "Resize": """<ir_version: 8, opset_import: ["": 14]>
        g (float[21] x) => (y) <float[1] s = {1.3}> { y = Resize(x, "", s) }""",
}
# It stands for the change where a graph has the word, and for a plainly wrong kernel in opset 13.
ANSWERS_OTHERWISE = """
    def on_run(session, outputs):
        text = session._onnx_bytes
        is_changed = b"HardSigmoid" in text or (b"Resize" in text and b"floor" not in text)
        if is_changed or session.model.opset_import[0].version == 13:
            outputs[0] = outputs[0] + 7
"""


@pytest.fixture(scope="module")
def status(plant):
    with open_runtime(str(plant(ANSWERS_OTHERWISE))) as changed, open_runtime(None) as sound:

        def of(graph, baseline):
            runtimes = Runtimes(changed, replace(sound, version=Version(baseline)))
            return Triage(runtimes, insists=False).outcome(Case(Mutant(graph))).status

        yield of


@pytest.mark.parametrize(
    ("baseline", "operator", "expected"),
    [
        ("1.28.0", "RNN", "unsupported"),
        ("1.29.0", "RNN", "failed"),
        ("1.28.0", "GRU", "failed"),
        ("1.26.0", "Resize", "unsupported"),
        ("1.27.0", "Resize", "failed"),
    ],
)
def test_it_excuses_only_its_operator_across_its_release(status, baseline, operator, expected):
    assert status(GRAPHS[operator], baseline) == expected


@pytest.mark.parametrize("operator", ["RNN", "Resize"])
def test_kernel_that_is_wrong_after_the_cure_too_is_a_regression(status, operator):
    assert status(GRAPHS[operator].replace(": 14]", ": 13]"), "1.26.0") == "failed"
