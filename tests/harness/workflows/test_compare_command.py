"""`compare` never takes a different constant, attribute or operator for rounding."""

import onnx
import pytest

HEAD = '<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 3]>'
ROWS = "g (float[4, 8] x) => (float[4, 8] y)"
BRANCH = f"""{ROWS} {{ c = Constant <value = bool {{1}}> () y = If <
    then_branch = t () => (float[4, 8] a) {{ a = Neg(x) }},
    else_branch = e () => (float[4, 8] b) <float k = {{%s}}> {{ b = %s(x, k) }}> (c) }}"""
TREE = """g (float[4, 1] x) => (float[4, 1] y) { y = ai.onnx.ml.TreeEnsembleRegressor <
    n_targets = 1, nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2],
    nodes_featureids = [0, 0, 0], nodes_modes = ["BRANCH_LT", "LEAF", "LEAF"],
    nodes_values = [%s, 0.0, 0.0], nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0],
    target_treeids = [0, 0], target_nodeids = [1, 2], target_ids = [0, 0],
    target_weights = [2.0, 2.0]> (x) }"""
QUANTIZER = """g (float[4, 8] x) => (uint8[4, 8] y) <float s = {0.1}, uint8 z = {%s}>
    { y = QuantizeLinear(x, s, z) }"""
SOFTMAX = f"""{ROWS} <float[8] bias = {{-1e9, -1e9, -1e9, 0, 0, 0, %s, 1}}>
    {{ s = Add(x, bias) y = Softmax(s) }}"""
CLIP = f"{ROWS} {{ %s = Constant <value = float {{%s}}> () y = Clip(x, , %s) }}"
PAIRS = {
    "bias-in-a-mask": (SOFTMAX % 0.5, SOFTMAX % -0.5, "Add"),
    "zero-point": (QUANTIZER % 100, QUANTIZER % 101, "QuantizeLinear"),
    "far-threshold": (TREE % "400.0", TREE % "500.0", "nodes_values"),
    "renamed-bound": (CLIP % ("top", 60, "top"), CLIP % ("cap", 70, "cap"), "Clip"),
    "untaken-constant": (BRANCH % (2, "Add"), BRANCH % (3, "Add"), "its constant 'k'"),
    "untaken-operator": (BRANCH % (2, "Add"), BRANCH % (2, "Sub"), "a Sub in B"),
}


@pytest.fixture
def compare(command, tmp_path):
    def run(first, second, *options, code):
        paths = tmp_path / "a.onnx", tmp_path / "b.onnx"
        for path, model in zip(paths, (first, second), strict=True):
            onnx.save(
                onnx.parser.parse_model(HEAD + model) if isinstance(model, str) else model, path
            )
        quick = ("--timing-seconds=0", "--skip=costs", f"--ort-out={tmp_path / 'out'}")
        return command("compare", *paths, *quick, *options, code=code)

    return run


@pytest.mark.parametrize(("first", "second", "named"), PAIRS.values(), ids=PAIRS)
def test_difference_fails_whether_the_inputs_reach_it_or_not(
    compare, command, tmp_path, first, second, named
):
    assert named in compare(first, second, code=1)
    command("report", tmp_path / "out", f"--ort-out={tmp_path / 'page'}", code=1)
    assert not list(tmp_path.glob("out/bundles/*/report.md"))


def test_right_rewrite_that_changes_constants_passes(compare):
    weights = (
        "<float[2, 1, 1] w = {%s}, float[2] b = {%s}, float[2] two = {2, 2}, float[2] one = {1, 1}>"
    )
    graph = "g (float[1, 1, 4] x) => (float[1, 2, 4] y) "
    apart = """{ c = Conv(x, w, b)
        n = BatchNormalization <epsilon = 0.0> (c, two, one, one, one) y = Relu(n) }"""
    folded = graph + weights % ("2, 4", "1, 3") + "{ n = Conv(x, w, b) y = Relu(n) }"
    compare(graph + weights % ("1, 2", "1, 2") + apart, folded, code=0)


@pytest.mark.parametrize("measure", ["--cosine", "--top1"])
def test_measure_of_rows_is_refused_on_one_column(compare, measure):
    model = "g (float[4, 1] x) => (float[4, 1] y) { y = Sigmoid(x) }"
    assert "one column" in compare(model, model, measure, "0.99", code=2)
    compare(model, model, measure, "0.99", "--atol", "0.01", code=0)


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("h = Cast <to = 10> (x) y = Cast <to = 1> (h)", "--rtol 0.01"),
        ("q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)", "--cosine 0.99"),
    ],
    ids=["float16", "quantized"],
)
def test_narrow_copy_is_told_which_tolerance_passes_it(compare, body, advice):
    exact = f"{ROWS} {{ y = Identity(x) }}"
    constants = (
        "<float s = {0.03}, int8 z = {0}>" if "Quantize" in body else "<float16 unused = {0}>"
    )
    narrow = f"{ROWS} {constants} {{ {body} }}"
    assert advice in compare(exact, narrow, code=1)
    compare(exact, narrow, *advice.split(), code=0)
