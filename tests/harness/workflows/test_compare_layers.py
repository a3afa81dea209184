"""`compare` tells a damaged layer from the noise of quantization, wherever in the model it is."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

QUICK = ("--timing-seconds=0", "--skip=costs", "--ort-out=out")
HEAD = '<ir_version: 9, opset_import: ["" : 19]>'
WEIGHTS = np.random.default_rng(0).standard_normal((4, 16, 16), np.float32) / 4
# How each of ORT's quantizers writes a product.
FORMS = {
    "qdq": "d# = DequantizeLinear(q#, s#) [layer#] p# = MatMul(v#, d#)",
    "dynamic": """a#, t#, z# = DynamicQuantizeLinear(v#) [layer#] i# = MatMulInteger(a#, q#, z#)
        f# = Cast <to = 1> (i#) m# = Mul(t#, s#) p# = Mul(f#, m#)""",
}


@pytest.fixture(autouse=True)
def _beside_the_float_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("a.onnx", "[layer#] p# = MatMul(v#, w#)", w=WEIGHTS)


def write(path, layer, kind="float", **constants):
    layers = (f"{layer.replace('#', str(n))} v{n + 1} = Tanh(p{n})" for n in range(4))
    ends = f"({kind}[n, 16] v0) => ({kind}[n, 16] v4)"
    model = onnx.parser.parse_model(f"{HEAD} g {ends} {{ {' '.join(layers)} }}")
    for name, arrays in constants.items():
        tensors = (numpy_helper.from_array(array, f"{name}{n}") for n, array in enumerate(arrays))
        model.graph.initializer.extend(tensors)
    onnx.save(model, path)
    return path


def quantized(form, damaged=None):
    scales = np.abs(WEIGHTS).max(axis=1) / 63
    steps = np.rint(WEIGHTS / scales[:, None]).astype(np.int8)
    if damaged is not None:
        scales[damaged, :8] *= 3
    return write("b.onnx", FORMS[form], q=steps, s=scales)


def layers():
    return json.loads(Path("out/report.json").read_bytes())["layers"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("damaged", [0, 2, 3])
def test_damaged_layer_and_its_weight_are_named_first(command, form, damaged):
    output = command("compare", "a.onnx", quantized(form, damaged), "--cosine=0.99", *QUICK, code=1)
    assert f"Look at 'layer{damaged}'." in output
    assert output.partition("after dequantizing:")[2].split()[1] == f"w{damaged}"
    worst, *others = layers()
    assert (worst["nodes"][0], worst["stands_out"]) == (f"layer{damaged}", True)
    assert sum(1e-3 < row["error"] < 0.03 for row in others) == 3
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert page.partition('<svg class="layers"')[2].partition("</svg>")[0].count("<circle") == 4


@pytest.mark.parametrize("form", FORMS)
def test_sound_copy_passes_and_no_layer_stands_out(command, form):
    output = command("compare", "a.onnx", quantized(form), "--cosine=0.99", *QUICK)
    assert "No region stands out" in output
    assert not any(row["stands_out"] for row in layers())


def test_scale_that_is_moved_between_layers_is_not_taken_for_damage(command):
    layer = "m# = Mul(v#, k#) n# = Neg(m#) [layer#] p# = MatMul(n#, w#)"
    write("a.onnx", layer, k=np.ones((4, 1), "f"), w=WEIGHTS)
    moved = np.float32([1, 8, 1, 1]).reshape(4, 1)
    noise = np.float32(1 + np.random.default_rng(1).normal(0, 0.01, WEIGHTS.shape))
    noise[3] *= 1.15
    write("b.onnx", layer, k=moved, w=WEIGHTS * noise / moved[..., None])
    assert "Look at 'layer3'." in command("compare", "a.onnx", "b.onnx", *QUICK, code=1)


@pytest.mark.parametrize(("factor", "code"), [(1, 0), (1.5, 1)])
def test_copy_that_takes_float16_gets_the_inputs_cast(command, factor, code):
    weights = np.float16(WEIGHTS * np.reshape([1, factor, 1, 1], (4, 1, 1)))
    half = write("b.onnx", "[layer#] p# = MatMul(v#, w#)", "float16", w=weights)
    output = command("compare", "a.onnx", half, "--cosine=0.9999", *QUICK, code=code)
    assert "these are cast: v0, v4" in output
    assert ("Look at 'layer1'." in output) == bool(code)
