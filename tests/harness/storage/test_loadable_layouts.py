"""`audit` and `rewrite` agree with ORT on which layouts load."""

import os
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from ort_roundtrip.storage.tensors import byte_size

posix_only = pytest.mark.skipif(os.name == "nt", reason="needs symbolic links")
HEADER = '<ir_version: 8, opset_import: ["" : 18, "com.microsoft" : 1, "local" : 1]>'


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m").mkdir()


@pytest.fixture
def ort(monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    return pytest.importorskip("onnxruntime", minversion="1.24.2")


def loads(ort, path):
    options = ort.SessionOptions()
    options.log_severity_level = 4
    try:
        ort.InferenceSession(str(Path(path).absolute()), options)
    except Exception:
        return False
    return True


def save(text, *more_keys, external="w", **keys):
    """As m/m.onnx, with one tensor in m/w.bin."""
    model = onnx.parser.parse_model(f"{HEADER} g {text}")
    for tensor in (tensor for tensor in model.graph.initializer if tensor.name == external):
        Path("m/w.bin").write_bytes(numpy_helper.to_array(tensor).tobytes())
        tensor.CopyFrom(TensorProto(name=external, data_type=tensor.data_type, dims=tensor.dims))
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in (*({"location": "w.bin"} | keys).items(), *more_keys):
            tensor.external_data.add(key=key, value=value)
    Path("m/m.onnx").write_bytes(model.SerializeToString())


ADD = "(float[3] x) => (float[3] y) <float[3] w = {1, 2, 3}> {y = Add(x, w)}"


@pytest.mark.parametrize(
    "keys",
    [
        {"basepath": "."},
        {"checksum": ""},
        {"offset": ""},
        {"offset": "0 "},
        {"length": "1_2"},
        {"length": "+12"},
        {"location": "w.bin/"},
    ],
    ids=str,
)
def test_a_key_that_ort_refuses_fails_the_audit_until_a_rewrite(command, ort, keys):
    save(ADD, **keys)
    assert not loads(ort, "m/m.onnx")
    assert "which ORT refuses" in command("audit", "m/m.onnx", code=1)
    assert "warning" not in command("rewrite", "m/m.onnx", "m/m.onnx", "--min-size=0")
    command("audit", "m/m.onnx")
    assert loads(ort, "m/m.onnx")


def test_an_unknown_key_fails_the_audit_and_a_rewrite_does_not_lose_it(command, ort):
    save(ADD, origin="mine")
    assert not loads(ort, "m/m.onnx")
    assert "unknown external-data key 'origin'" in command("audit", "m/m.onnx", code=1)
    assert "warning: 'w' has" in command("rewrite", "m/m.onnx", "new.onnx", "--min-size=0")


def test_a_misspelt_key_stops_a_rewrite(command):
    save(ADD, Ofset="4")
    assert "the key 'Ofset', not 'offset'" in command("rewrite", "m/m.onnx", "new.onnx", code=2)


def test_a_second_location_fails_the_audit(command):
    save(ADD, ("location", "w.bin"))
    assert "more than one location" in command("audit", "m/m.onnx", code=1)


@posix_only
@pytest.mark.parametrize(
    ("moves", "is_sound"),
    [
        ({"m/w.bin": "m/sub/w"}, True),
        ({"m/w.bin": "blobs/1", "m/m.onnx": "blobs/2"}, True),
        ({"m/m.onnx": "blobs/2"}, True),
        ({"m": "real"}, True),
        ({"m/w.bin": "blobs/1"}, False),
        ({"m/w.bin": "m2/w.bin"}, False),
        ({"m/w.bin": "blobs/a/1", "m/m.onnx": "blobs/b/2"}, False),
    ],
    ids=str,
)
def test_links_are_judged_as_ort_judges_them(command, ort, moves, is_sound):
    save(ADD)
    for link, real in moves.items():
        Path(real).parent.mkdir(parents=True, exist_ok=True)
        Path(link).symlink_to(Path(link).rename(real).absolute())
    assert loads(ort, "m/m.onnx") == is_sound
    command("audit", "m/m.onnx", code=0 if is_sound else 1)
    command("rewrite", "m/m.onnx", "new.onnx", "--min-size=0")
    assert loads(ort, "new.onnx")


ATTENTION = """(float[1, 1, 32] q, float[1, 2, 4, 16] k, float[1, 2, 4, 16] v, int32[1] lengths)
    => (float[] y, float[] k2, float[] v2) <int32[1] w = {5}> {y, k2, v2 =
    com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 2>(q, q, q, k, v, lengths, w)
    }"""
SHAPE_INPUTS = {
    "Reshape": "(float[6] x) => (float[] y) <int64[2] w = {2, 3}> {y = Reshape(x, w)}",
    "ExpandDims": """(float[6] x) => (float[] y) <int32 w = {1}>
        {y = com.microsoft.ExpandDims(x, w)}""",
    "Slice": "(float[6] x) => (float[] y) <int64[1] w = {1}> {y = Slice(x, w, w)}",
    "Range": "() => (float[] y) <float w = {1}> {y = com.microsoft.Range(w, w, w)}",
    "ConvTransposeWithDynamicPads": """(float[1, 1, 3, 3] x, float[1, 1, 2, 2] k) => (float[] y)
        <int64[4] w = {1, 1, 1, 1}> {y = com.microsoft.ConvTransposeWithDynamicPads(x, k, w)}""",
    "GroupQueryAttention": ATTENTION,
}


@pytest.mark.parametrize("operator", SHAPE_INPUTS)
def test_a_shape_input_in_a_data_file_fails_the_audit_and_is_brought_inline(command, ort, operator):
    save(SHAPE_INPUTS[operator])
    assert not loads(ort, "m/m.onnx")
    assert "needs it inline" in command("audit", "m/m.onnx", code=1)
    command("rewrite", "m/m.onnx", "new.onnx", "--min-size=0")
    assert loads(ort, "new.onnx")


@pytest.mark.parametrize(
    "text",
    [
        "(float[6] x, int64[2] w) => (float[] y) <int64[2] w = {2, 3}> {y = Reshape(x, w)}",
        "(float[6] x, int64[1] end) => (float[] y) <int64[1] w = {1}> {y = Slice(x, w, end)}",
        "(float[6] x) => (float[] y) <int64[2] w = {1, 1}> {y = com.microsoft.Pad(x, w)}",
    ],
)
def test_a_shape_input_that_inference_does_not_read_may_be_in_a_data_file(command, ort, text):
    save(text)
    assert loads(ort, "m/m.onnx")
    command("audit", "m/m.onnx")


def test_a_few_integers_stay_inline_for_any_operator_of_ort(command):
    save(
        """(int32[1, 4] ids) => (int32[] y) <int32[1] longest = {9}, float[1] penalty = {1}>
        {y = local.search(ids, longest, penalty)}
        <domain: "local", opset_import: ["com.microsoft" : 1]>
        search (a, b, c) => (d) {d = com.microsoft.GreedySearch(a, b, , c)}"""
    )
    command("rewrite", "m/m.onnx", "new.onnx", "--min-size=0")
    tensors = onnx.load("new.onnx", load_external_data=False).graph.initializer
    assert [tensor.name for tensor in tensors if tensor.external_data] == ["penalty"]


def test_onnx_under_the_ending_ort_fails_the_audit(command, ort):
    save(ADD)
    Path("m/m.onnx").rename("m/m.ORT")
    assert not loads(ort, "m/m.ORT")
    assert "end the name in .onnx" in command("audit", "m/m.ORT", code=1)
    command("rewrite", "m/m.ORT", "new.onnx")


@pytest.mark.parametrize("count", [1, 5, 8])
def test_every_type_has_the_size_that_onnx_gives_it(count):
    for code in set(helper.get_all_tensor_dtypes()) - {TensorProto.STRING}:
        tensor = numpy_helper.from_array(np.ones(count, helper.tensor_dtype_to_np_dtype(code)))
        assert byte_size(tensor) == len(tensor.raw_data), TensorProto.DataType.Name(code)


def test_a_size_that_is_written_as_a_name_is_fixed_with_the_rest(command):
    save("(float[n, one] x, float[one, three] z) => (float[n, three] y) {y = Add(x, z)}")
    model = onnx.load("m/m.onnx")
    for value in (*model.graph.input, *model.graph.output):
        for dim in value.type.tensor_type.shape.dim:
            dim.dim_param = {"one": "1", "three": "3"}.get(dim.dim_param, dim.dim_param)
    onnx.save(model, "m/m.onnx")
    assert "all shapes are fixed" in command("rewrite", "m/m.onnx", "new.onnx", "--dim=n=2")
    assert re.search(r"x \[1, 1\], z \[1, 3\]", command("check", "m/m.onnx", "--timing-seconds=0"))


@pytest.mark.parametrize(
    ("first", "unused"),
    [
        ("Relu(x)", "a = Constant<value = float[0, 4] {}>()"),
        ("com.microsoft.Gelu(x)", "c = Constant<value = float[0, 4] {}>() a = Identity(c)"),
        ("Relu(x)", "s = Constant<value = int64[2] {0, 4}>() a = ConstantOfShape(s)"),
    ],
)
def test_a_branch_that_breaks_the_promise_of_a_name_is_not_held_to_it(command, ort, first, unused):
    """As in a merged decoder, whose branch with a cache gives empty encoder states."""
    save(f"""(float[batch, 4] x, bool[1] use_cache_branch) => (float[batch, 4] y) {{
        h = {first}
        y = If(use_cache_branch) <
            then_branch = cached () => (float[batch, 4] a) {{{unused}}},
            else_branch = fresh () => (float[batch, 4] b) {{b = Neg(h)}}>}}""")
    output = command("rewrite", "m/m.onnx", "new.onnx", "--dim=batch=2")
    assert "inputs still dynamic" not in output
    feeds = {"x": np.ones((2, 4), np.float32), "use_cache_branch": np.array([False])}
    assert ort.InferenceSession("new.onnx").run(None, feeds)[0].shape == (2, 4)
    branch = onnx.load("new.onnx").graph.node[1].attribute[0].g
    assert str(branch.output[0].type.tensor_type.shape.dim[0]) == "dim_value: 0\n"
