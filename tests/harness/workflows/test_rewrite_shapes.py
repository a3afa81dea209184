"""Fixing shapes writes only what follows from the inputs, and never changes an answer."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, assume, given, seed, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from ort_roundtrip.cli import main
from ort_roundtrip.shapes.dimensions import fits
from ort_roundtrip.shapes.infer import PLAIN_FORMS, TRUSTED_CONTRIB
from ort_roundtrip.workflows import rewrite as workflow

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


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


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


@pytest.fixture
def fix(command):
    """Rewrite m.onnx with no run to catch a slip, and hold the result to it. Return the output."""

    def fixed(*flags, **feed):
        output = command("rewrite", "m.onnx", "new.onnx", "--no-verify", *flags)
        got = answers("new.onnx", feed)
        assert_alike(got, answers("m.onnx", feed))
        for value, array in zip(onnx.load("new.onnx").graph.output, got, strict=True):
            assert fits(value, array.shape), value
        return output

    return fixed


# The operands are x [n, 6, 8], q as x in 8 bits, and rows and ids [n, 6].
CONTRIB = {
    "Attention": "y = Attention<num_heads = 2, qkv_hidden_sizes = [4, 4, 16]>(x, qkv, qkv_bias)",
    "BiasGelu": "y = BiasGelu(x, row)",
    "EmbedLayerNormalization": "y, b, c = EmbedLayerNormalization(ids, , table, table, , row, row)",
    "FastGelu": "y = FastGelu(x)",
    "Gelu": "y = Gelu(x)",
    "GroupQueryAttention": "y, keys, values = GroupQueryAttention<num_heads = 2, kv_num_heads = 1>"
    "(wide, , , , , lengths, total)",
    "MatMulNBits": "y = MatMulNBits<K = 32, N = 8, bits = 4, block_size = 32>(wide, packed, row)",
    "QGemm": "y = QGemm<transB = 1>(rows, step, middle, codes, step, middle, , step, middle)",
    "QLinearAdd": "y = QLinearAdd(middle, step, middle, q, step, middle, step, middle)",
    "QLinearAveragePool": "y = QLinearAveragePool<kernel_shape = [3], strides = [2]>"
    "(q, step, middle, step, middle)",
    "QLinearConcat": "y = QLinearConcat<axis = 1>(step, middle, q, step, middle, q, step, middle)",
    "QLinearGlobalAveragePool": "y = QLinearGlobalAveragePool(q, step, middle, step, middle)",
    "QLinearLeakyRelu": "y = QLinearLeakyRelu(q, step, middle, step, middle)",
    "QLinearMul": "y = QLinearMul(middle, step, middle, q, step, middle, step, middle)",
    "QLinearSigmoid": "y = QLinearSigmoid(q, step, middle, step, middle)",
    "QLinearSoftmax": "y = QLinearSoftmax<opset = 13>(q, step, middle, step, middle)",
    "QuickGelu": "y = QuickGelu(x)",
    "RotaryEmbedding": "y = RotaryEmbedding(x, first, angles, angles)",
    "SimplifiedLayerNormalization": "y = SimplifiedLayerNormalization(x, row)",
    "SkipLayerNormalization": "y, , , b = SkipLayerNormalization(x, x, row)",
    "SkipSimplifiedLayerNormalization": "y, , , b = SkipSimplifiedLayerNormalization(x, x, row)",
}
# onnx-shape-inference would give these a wrong shape, or no plain operator stands for them.
GUESSED = [
    "y = FusedMatMul<transBatchA = 1, transBatchB = 1, transB = 1>(x, x)",
    "y = QLinearGlobalAveragePool<channels_last = 1>(q, step, middle, step, middle)",
    "y = QGemm<transB = 1>(rows, step, middle, codes, step, middle)",
]


def test_each_contrib_operator_that_inference_follows_is_tested():
    assert CONTRIB.keys() == {*TRUSTED_CONTRIB, *PLAIN_FORMS}


@pytest.mark.parametrize("node", [*CONTRIB.values(), *GUESSED], ids=lambda text: text[:36])
def test_what_is_written_of_a_contrib_operator_is_what_its_kernel_gives(command, node):
    is_followed = node not in GUESSED
    if "= SimplifiedLayer" not in node:
        node = node.replace(" = ", " = com.microsoft.", 1)
    save(
        "(float[n, 6, 8] x, uint8[n, 6, 8] q, uint8[n, 6] rows, int32[n, 6] ids) => (int64[?] out)",
        f"wide = Concat<axis = 2>(x, x, x, x) {node} out = Shape(y)",
        "int32[2] lengths = {5, 5}, int32 total = {6}",
        qkv=normal(8, 24), qkv_bias=normal(24), row=normal(8), table=normal(6, 8),
        angles=normal(6, 2), packed=np.ones((8, 1, 16), np.uint8), codes=np.ones((5, 6), np.uint8),
    )  # fmt: skip
    command("rewrite", "m.onnx", "new.onnx", "--dim=n=2", "--no-verify")
    written, source = onnx.load("new.onnx").graph.value_info, onnx.load("m.onnx")
    assert ("y" in [value.name for value in written]) == is_followed
    source.graph.output.extend(onnx.ValueInfoProto(name=value.name) for value in written)
    feed = {"x": normal(2, 6, 8), "q": np.ones((2, 6, 8), np.uint8)}
    feed |= {"rows": np.ones((2, 6), np.uint8), "ids": np.ones((2, 6), np.int32)}
    for value, array in zip(written, answers(source.SerializeToString(), feed)[1:], strict=True):
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        assert value == helper.make_tensor_value_info(value.name, code, array.shape)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["QOperator", "QDQ"])
def test_what_quantize_static_writes_gets_every_shape_fixed(fix, form):
    from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

    class Calibration(list):
        def get_next(self):
            return self.pop() if self else None

    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]>
        g (float[n, 3, 8, 8] x) => (float[n, 5] y) {
            c = Conv(x, kernel) s = Sigmoid(c) a = Add(c, s) j = Concat<axis = 1>(a, s)
            p = AveragePool<kernel_shape = [2, 2]>(j) g = GlobalAveragePool(p) f = Flatten(g)
            d = Gemm(f, dense, bias) y = Softmax(d)}""")
    weights = {"kernel": normal(4, 3, 3, 3), "dense": normal(8, 5), "bias": normal(5)}
    model.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in weights.items())
    onnx.save(model, "float.onnx")
    samples, unsigned = Calibration([{"x": normal(4, 3, 8, 8)}]), QuantType.QUInt8
    types = {"activation_type": unsigned, "weight_type": unsigned}
    quantize_static("float.onnx", "m.onnx", samples, QuantFormat[form], **types)
    assert "all shapes are fixed" in fix("--dim=n=2", x=normal(2, 3, 8, 8))


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("flag", ["--dim=n=3", "--shape=shift=3,4"])
def test_an_input_whose_default_has_another_shape_stays_dynamic(fix, command, is_sparse, flag):
    model = parse("(float[n, 4] x, float[n, 4] shift) => (float[n, 4] y)", "y = Add(x, shift)")
    if is_sparse:
        values, places = numpy_helper.from_array(normal(1), "shift"), np.array([2])
        sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(places), [1, 4])
        model.graph.sparse_initializer.append(sparse)
    else:
        model.graph.initializer.append(numpy_helper.from_array(normal(1, 4), "shift"))
    onnx.save(model, "m.onnx")
    assert "their defaults have other shapes: shift" in fix(flag, x=normal(3, 4))
    fix(flag, x=normal(3, 4), shift=normal(3, 4))
    assert "warning" not in fix("--dim=n=1", x=normal(1, 4))
    assert onnx.load("new.onnx").graph.input[1].type.tensor_type.shape.dim[0].dim_value == 1


def save_with_reused_name():
    nodes = KEEP_SOME.format(x="x", y="some") + BY_ROWS.format(x="some", y=" y")
    save("(float[n, 4] x) => (float[m, 4] y, float[n, 4] some)", nodes)


def save_with_stale_length():
    nodes = "t = Tanh(x) y = Add(t, x)"
    save("(float[b, n, 4] x) => (float[b, 9, 4] y)", nodes, "float[b, 9, 4] t")


def save_with_pool():
    nodes = POOL.format(x="x", y="half") + BY_ROWS.format(x="half", y=" y")
    save("(float[n, 4] x) => (float[m, 4] y)", nodes)


def test_a_name_that_an_output_reuses_is_no_promise(fix):
    save_with_reused_name()
    assert "some [?, 4]" in fix("--dim=n=3", x=np.float32([[1] * 4, [-1] * 4, [2] * 4]))


@pytest.mark.parametrize("flags", [["--dim=b=2", "--dim=n=5"], ["--dim=b=2"]])
def test_stale_sizes_are_dropped_with_a_warning(fix, flags):
    save_with_stale_length()
    assert "the operators give others: t, y" in fix(*flags, x=normal(2, 5, 4))


def test_a_size_that_nothing_proves_is_dropped_before_ort_can_fold_it(fix):
    nodes = "found = NonZero(x) t = Cast<to = 1>(found) s = Shape(t) y = Cast<to = 1>(s)"
    save("(float[n] x) => (float[2] y)", nodes, "float[rank, 9] t")
    assert "do not follow from the inputs were dropped: t" in fix("--dim=n=3", x=normal(3))


@pytest.mark.parametrize("node", ["Compress<axis = 0>(t, which)", "Expand(t, to)"])
def test_nothing_is_guessed_from_an_operand_of_unknown_rank(fix, node):
    constants = "bool[3] which = {1, 0, 1}, int64[2] to = {1, 4}"
    nodes = f"t = com.microsoft.FusedMatMul(x, w) y = {node}"
    save("(float[n, 4] x) => (float[?, ?] y)", nodes, constants, w=normal(4, 4))
    fix("--dim=n=3", x=normal(3, 4))


def test_a_stale_shape_in_a_sequence_is_not_passed_on(fix):
    nodes = "list = SequenceConstruct(x, x) y = SequenceAt(list, once)"
    save("(float[n, 4] x) => (float[n, 4] y)", nodes, "seq(float[9, 4]) list")
    assert "the operators give others: list" in fix("--dim=n=3", x=normal(3, 4))


def test_a_loop_that_never_turns_gives_the_shape_that_it_did(fix):
    body = "b (int64 i, bool c, float[4] v) => (bool d, float[4] w, float[4] seen)"
    turn = "d = Identity(c) w = Neg(v) seen = Abs(v)"
    nodes = f"last, y = Loop(turns, yes, x) <body = {body} {{{turn}}}>"
    save("(float[n] x, int64 turns) => (float[?, 4] y)", nodes)
    fix("--dim=n=4", x=normal(4), turns=np.array(0))


@pytest.mark.parametrize("prepare", [save_with_reused_name, save_with_stale_length])
def test_check_does_not_blame_ort_for_a_wrong_annotation(command, prepare):
    prepare()
    output = command("check", "m.onnx", "--timing-seconds=0", "--skip=costs", "--dim=n=6")
    assert "shapes fixed: outputs match" in output
    assert ("stale shapes were dropped" in output) == (prepare is save_with_stale_length)


def test_other_answers_leave_the_model_as_it_was_and_name_the_node(command):
    save_with_pool()
    before = Path("m.onnx").read_bytes()
    output = command("rewrite", "m.onnx", "m.onnx", "--dim=n=6", code=1)
    assert "MaxPool 'halfp' gives [1, 1, 3, 4]" in output
    assert "nothing was written" in output
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"m.onnx": before}
    assert "verified" not in command("rewrite", "m.onnx", "m.onnx", "--dim=n=6", "--no-verify")


def test_a_size_that_the_kernel_refutes_is_not_written(command):
    save("(float[n, 4] x) => (float[m, 4] y)", POOL.format(x="x", y="y"))
    assert "verified" in command("rewrite", "m.onnx", "new.onnx", "--dim=n=6")
    assert fits(onnx.load("new.onnx").graph.output[0], [3, 4])


def test_a_run_overrules_a_contradiction_that_inference_finds(command):
    nodes = POOL.format(x="x", y="half") + " y = Reshape(half, all)"
    save("(float[n, 4] x) => (float[12] y)", nodes, "int64[1] all = {12}")
    assert "only the inputs are fixed" in command("rewrite", "m.onnx", "new.onnx", "--dim=n=6")
    for flags in (["--dim=n=6", "--no-verify"], ["--dim=n=8"]):
        assert "contradict" in command("rewrite", "m.onnx", "new.onnx", *flags, code=2)


@pytest.mark.parametrize("noise", ["RandomNormalLike(x)", "RandomUniformLike(x)", "Bernoulli(p)"])
def test_random_operators_cause_no_refusal_and_stay_random(command, noise):
    nodes = f"p = Sigmoid(x) r = {noise} y = Add(x, r)"
    save("(float[n, 4] x) => (float[n, 4] y, float[n, 4] r)", nodes)
    assert "verified" in command("rewrite", "m.onnx", "new.onnx", "--dim=n=6")
    assert onnx.load("new.onnx").graph.node == onnx.load("m.onnx").graph.node


def test_noise_does_not_hide_other_answers(command):
    nodes = POOL.format(x="x", y="half") + BY_ROWS.format(x="half", y=" z")
    save("(float[n, 4] x) => (float[m, 4] y)", f"{nodes} r = RandomNormalLike(z) y = Add(z, r)")
    command("rewrite", "m.onnx", "new.onnx", "--dim=n=6", code=1)


def test_a_model_that_the_optimizer_gets_wrong_already_is_verified_without_it(command):
    nodes = "t = Tanh(x) " + BY_ROWS.format(x="t", y="y")
    save("(float[n, 4] x) => (float[n, 4] y)", nodes, "float[9, 4] t")
    assert "at optimizer level off" in command("rewrite", "m.onnx", "new.onnx", "--dim=n=6")
    x = normal(6, 4)
    assert_alike(answers("new.onnx", {"x": x}), [np.tanh(x) / 6])


UNRUNNABLE = {
    "no inputs can be derived": ("(float[n, 4] x, float[] z)", "y = Add(x, z)"),
    "does not run on derived inputs": ("(float[n, 4] x, int64[1] to)", "y = Reshape(x, to)"),
    "over 1 GiB": ("(float[n, 4] x)", "y = Relu(x)"),
    "over 2 nodes": ("(float[n, 4] x)", "y = Relu(x)"),
}


@pytest.mark.parametrize("cause", UNRUNNABLE)
def test_without_a_run_the_graph_must_still_load(command, monkeypatch, cause):
    inputs, node = UNRUNNABLE[cause]
    nodes = f"{node} h = MatMul(x, w) g = Relu(h)"
    save(f"{inputs} => (float[] y, float[n, 300] g)", nodes, w=normal(4, 300))
    if "GiB" in cause:
        monkeypatch.setattr(workflow, "_MOST_BYTES_TO_RUN", 1000)
    if "nodes" in cause:
        monkeypatch.setattr(workflow, "_MOST_NODES_TO_RUN", 2)
    output = command("rewrite", "m.onnx", "new.onnx", "--dim=n=6")
    assert "no outputs were compared" in output
    assert cause in output
    assert "loads the graph without its weights" in output

    def damaging(model, *rest, propagate=workflow.fix_and_propagate):
        found = propagate(model, *rest)
        for value in model.graph.value_info:
            value.type.tensor_type.elem_type = onnx.TensorProto.INT8
        return found

    monkeypatch.setattr(workflow, "fix_and_propagate", damaging)
    assert "ORT does not load it" in command("rewrite", "m.onnx", "bad.onnx", "--dim=n=6", code=1)
    assert not Path("bad.onnx").exists()


def test_a_custom_operator_gets_no_guess_and_the_user_is_told_what_went_unchecked(command):
    save("(float[n, 4] x) => (float[n, 4] y)", "t = local.Gelu(x) y = Neg(t)")
    assert "nothing was checked" in command("rewrite", "m.onnx", "new.onnx", "--dim=n=6")
    graph = onnx.load("new.onnx").graph
    assert (graph.output, list(graph.value_info)) == (onnx.load("m.onnx").graph.output, [])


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
