"""Models and files are taken as exporters and users write them, and blame goes where it is due."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

QUICK = ("--timing-seconds=0", "--skip=costs", "--ort-out=out")
AS_GIVEN = (*QUICK, "--skip=externalize,fix-shapes,save")
SOFTMAX = "(float[n, 4] x) => (float[n, 4] y) { y = Softmax(x) }"
TWO_PRODUCTS = """(float[b, c] x, float[b, c] z) => (float[b, 64] y)
    { p = MatMul(x, k) q = MatMul(z, j) y = Add(p, q) }"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parse(graph, **weights):
    head = '<ir_version: 8, opset_import: ["" : 17, "acme" : 1]>'
    model = onnx.parser.parse_model(f"{head} g {graph}")
    for name, shape in weights.items():
        values = np.random.default_rng(0).standard_normal(shape, np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    return model


def write(graph, **weights):
    onnx.save(parse(graph, **weights), "m.onnx")
    return "m.onnx"


@pytest.mark.parametrize(("options", "rows"), [((), 3), (("--samples=10",), 15)])
def test_top1_is_printed_with_its_number_of_rows(command, options, rows):
    onnx.save(parse(SOFTMAX.replace("Softmax", "Sigmoid")), "b.onnx")
    output = command("compare", write(SOFTMAX), "b.onnx", "--top1=1", *options, *QUICK)
    assert f"top-1 100.0% of {rows} rows" in output


def test_top1_is_a_share_of_the_rows_of_all_sets(command):
    biased = "(float[n, 4] x) => (float[n, 4] y) <float[4] k = {0.5, 0, 0, 0}> { y = Add(x, k) }"
    onnx.save(parse(biased), "b.onnx")
    words = ("compare", write(SOFTMAX), "b.onnx", "--samples=40", *QUICK)
    command(*words, "--top1=0.6")
    assert "of 60 rows" in command(*words, "--top1=0.99", code=1)


def test_samples_must_be_a_count(command):
    assert "from 1 to" in command("check", write(SOFTMAX), "--samples=0", code=2)


def test_refused_inputs_are_named_with_the_option_to_give(command):
    model = write("""(float[b, width] x, float[b, 2] other) => (float[5, 9] y, float[b, 2] z)
        <int64[2] shape = {5, 9}> { y = Reshape(x, shape) z = Relu(other) }""")
    output = command("check", model, *AS_GIVEN, code=2)
    assert "values for 'x' with --inputs FILE" in output
    assert "--dim width=16" in output
    command("check", model, "--dim=width=45", *AS_GIVEN)


def test_inputs_that_only_the_baseline_runs_are_a_regression(command, plant):
    refusing = plant("def on_run(session, outputs): raise RuntimeError('no such pads')")
    words = ("check", write(SOFTMAX), f"--ort={refusing}", *AS_GIVEN)
    assert "--inputs FILE" in command(*words, code=2)
    assert "--inputs FILE" not in command(*words, f"--ort-baseline={sys.executable}", code=1)
    (finding,) = json.loads(Path("out/report.json").read_bytes())["findings"]
    assert finding["regression"]


def test_custom_operator_asks_for_its_library(command):
    model = write("(float[2] x) => (float[2] y) { y = acme.Twice(x) }")
    assert "acme:Twice. Give the library" in command("check", model, *QUICK, code=2)
    assert "is no file" in command("check", model, "--custom-ops=gone.so", code=2)
    assert "needs a library" in command("check", model, "--custom-ops", model, *QUICK, code=2)


NEEDS_LIBRARY = """
class Options(ort.SessionOptions):
    library = ""

    def register_custom_ops_library(self, path):
        self.library = open(path).read()

class Session(ort.InferenceSession):
    def __init__(self, model, sess_options=None, *arguments, **keywords):
        assert sess_options.library == "operators"
        super().__init__(model, sess_options, *arguments, **keywords)

ort.SessionOptions, ort.InferenceSession = Options, Session
"""


def test_each_session_gets_the_library_of_a_listed_model(command, plant):
    Path("ops.so").write_text("operators")
    model = write(TWO_PRODUCTS, k=(6, 64), j=(6, 64))
    entry = f"[[tool.ort-roundtrip.models]]\npath = '{model}'\ncustom-ops = 'ops.so'"
    Path("pyproject.toml").write_text(entry)
    runtime = f"--ort={plant(NEEDS_LIBRARY)}"
    assert "saved by ORT: outputs match" in command("check", runtime, *QUICK)
    command("compare", model, model, "--custom-ops=ops.so", runtime, *QUICK)
    command("check", model, runtime, *AS_GIVEN, code=1)


def test_one_name_for_two_sizes_is_a_warning_and_rewrite_mends_it(command):
    model, shapes = write(TWO_PRODUCTS, k=(6, 64), j=(3, 64)), ("--shape=x=1,6", "--shape=z=1,3")
    assert "6 in 'x' and 3 in 'z'" in command("check", model, *AS_GIVEN)
    assert "6 in 'x' and 3 in 'z'" in command("check", model, *shapes, *QUICK)
    assert "all shapes are fixed" in command("rewrite", model, "fixed.onnx", *shapes)
    assert "one name" not in command("check", "fixed.onnx", *AS_GIVEN)


@pytest.mark.parametrize(
    ("spans", "warning"),
    [(((0, 0), (2048, 2048)), "has length 0"), (((0, 2048), (1024, 2048)), "overlap")],
)
def test_layout_that_ort_runs_is_a_warning_and_rewrite_mends_it(command, spans, warning):
    model = parse(TWO_PRODUCTS, k=(8, 64), j=(8, 64))
    np.arange(spans[1][0] // 4 + 512, dtype=np.float32).tofile("w.bin")
    for tensor, (offset, length) in zip(model.graph.initializer, spans, strict=True):
        onnx.external_data_helper.set_external_data(tensor, "w.bin", offset, length)
        tensor.ClearField("raw_data")
    Path("m.onnx").write_bytes(model.SerializeToString())
    assert warning in command("audit", "m.onnx", "--ort-out=out")
    assert warning in command("check", "m.onnx", *QUICK)
    command("rewrite", "m.onnx", "new/m.onnx")
    assert "warnings: 0" in command("audit", "new/m.onnx", "--ort-out=out")
    assert "y: identical" in command("compare", "m.onnx", "new/m.onnx", *QUICK)


def test_wrong_rank_in_the_source_is_no_fault_of_the_save(command):
    model = write("(float[2, 4] x) => (float[1] y) { y = ReduceL2 <keepdims = 0> (x) }")
    assert "'y' is declared as [1], but its node gives []" in command("check", model, *QUICK)


def test_expected_outputs_can_lie_beside_the_inputs(command):
    model, x = write("(float[n, 4] x) => (float[n, 4] y) { y = Neg(x) }"), np.eye(4)
    np.savez("right.npz", x=x, y=-x)
    np.savez("wrong.npz", x=x, y=x)
    command("check", model, "--inputs=right.npz", *AS_GIVEN)
    assert "expected 1.0, got -1.0" in command(
        "check", model, "--inputs=wrong.npz", *AS_GIVEN, code=1
    )


def test_npz_of_python_strings_gets_the_remedy(command):
    model = write("(string[n] x) => (string[n] y) { y = Identity(x) }")
    np.savez("x.npz", x=np.array(["a", "b"], object))
    assert ".astype(str)" in command("check", model, "--inputs=x.npz", *AS_GIVEN, code=2)
