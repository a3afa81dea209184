"""Fixing shapes writes only what follows from the inputs."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from row_models import (
    answers,
    assert_alike,
    normal,
    parse,
    save,
    save_with_reused_name,
    save_with_stale_length,
)

from ort_roundtrip.shapes.dimensions import fits
from ort_roundtrip.shapes.infer import PLAIN_FORMS, TRUSTED_CONTRIB


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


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
