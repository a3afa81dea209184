"""`rewrite` changes where the weights are and which shapes are known, and nothing else."""

import hashlib
import os
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from onnx import numpy_helper

from ort_roundtrip import Externalize, models
from ort_roundtrip.generate.model import generate
from ort_roundtrip.storage.intake import examine
from ort_roundtrip.storage.reader import read_model
from ort_roundtrip.storage.tensors import (
    chunks,
    clear_data,
    is_external,
    keys_of,
    prepacked_spans,
    read_span,
    span_of,
)
from ort_roundtrip.storage.walk import held_tensors
from ort_roundtrip.storage.writer import write_external

MODELS = Path(__file__).parents[3] / "models"
MLP, KV_CACHE = MODELS / "mlp.onnxtxt", MODELS / "attention_kv_cache.onnxtxt"
posix_only = pytest.mark.skipif(os.name == "nt", reason="needs links and file modes")


@pytest.fixture
def rewrite(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    return partial(command, "rewrite")


def meaning(path):
    """The whole model, with each tensor's bytes wherever they were."""
    model = read_model(Path(path))
    for _, tensor, *_ in held_tensors(model):
        data = b"".join(chunks(tensor, Path(path).parent))
        clear_data(tensor)
        tensor.raw_data = data
    return model


def files(folder="."):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def write(text, path="m.onnxtxt"):
    Path(path).write_text(f'<ir_version: 8, opset_import: ["" : 18]> g {text}')
    return path


def shapes(path):
    graph = read_model(Path(path)).graph
    return {
        value.name: [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]
        for value in (*graph.input, *graph.value_info, *graph.output)
    }


@seed(1)
@settings(max_examples=60)
@given(recipe=models(), min_size=st.sampled_from([0, 128, 1024]), per_tensor=st.booleans())
def test_any_model_keeps_its_meaning_and_a_second_run_its_bytes(
    rewrite, tmp_path_factory, recipe, min_size, per_tensor
):
    folder = tmp_path_factory.mktemp("any")
    model, source, out = generate(recipe, 0).model, folder / "in/m.onnx", folder / "out/m.onnx"
    onnx.helper.set_model_props(model, {"author": "somebody"})
    layout = Externalize(
        threshold=64, alignment=1, attributes=True, sparse=True, terse=True,
        file_per_tensor=per_tensor, data_file="poids légers/重み.bin",
    )  # fmt: skip
    write_external(model, folder, source, layout)
    rewrite(source, out, f"--min-size={min_size}")
    assert meaning(out) == meaning(source)
    written, problems = examine(out)
    assert not problems
    outside = [held.tensor for held in held_tensors(written) if is_external(held.tensor)]
    assert all(span_of(t).offset % 4096 == 0 and span_of(t).length >= min_size for t in outside)
    first = files(out.parent)
    for again in (source, out):
        rewrite(again, out, f"--min-size={min_size}")
        assert files(out.parent) == first


@pytest.mark.parametrize("typed", ["=1,4", "=1x4", "=[1, 4]", "=(1, 4)", " = 1 4", ":1X4"])
def test_shapes_are_read_as_people_type_them(rewrite, typed):
    assert "all shapes are fixed" in rewrite(MLP, "m.onnx", "--shape", f"x{typed}", "--no-verify")
    assert shapes("m.onnx")["hidden"] == [1, 8]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--dim=size=1"], "Its named dimensions: batch"),
        (["--shape=input=1,4"], "Its inputs: x [batch, 4]"),
        (["--shape=x=1,5"], "contradicts"),
        (["--shape=x=-1,4"], "'-1' is not a whole number"),
        (["--shape=1,4"], "INPUT=SIZES"),
        (["--dim=batch=1", "--dim=batch=2"], "both 1 and 2"),
        (["--dim=batch=1", "--shape=x=2,4"], "both 1 and 2"),
    ],
)
def test_a_wrong_request_is_refused_and_nothing_is_written(rewrite, flags, words):
    assert words in rewrite(MLP, "m.onnx", *flags, code=2)
    assert not files()


def test_a_shape_that_an_inner_node_cannot_take_is_refused(rewrite):
    model = write("(float[n, k] x) => (float[n, 1] y) <float[2, 1] w = {1, 2}> {y = MatMul(x, w)}")
    assert "MatMul" in rewrite(model, "m.onnx", "--shape=x=1,3", code=2)
    rewrite(model, "m.onnx", "--shape=x=1,2")


def test_a_size_that_was_baked_into_a_reshape_is_held_to(rewrite):
    model = write("(float[n, k] x) => (float[?] y) <int64[1] to = {77}> {y = Reshape(x, to)}")
    assert "cannot make [77] of [1, 16]" in rewrite(model, "m.onnx", "--shape=x=1,16", code=2)
    rewrite(model, "m.onnx", "--shape=x=7,11")


def test_formulas_are_worked_out_and_what_stays_dynamic_is_listed(rewrite):
    output = rewrite(KV_CACHE, "m.onnx", "--dim=past_sequence_length=7", "--dim=batch_size=1")
    assert shapes("m.onnx")["attention_mask"] == [1, 8]
    assert "inputs still dynamic: input_ids [1, sequence_length]" in output
    assert "all shapes are fixed" in rewrite("m.onnx", "m.onnx", "--dim=sequence_length=1")


def test_computed_shapes_are_followed_but_not_those_that_depend_on_data(rewrite):
    model = write("""(float[n, 6] x) => (float[a, b] y, int64[2, found] z)
        <int64[2] by = {2, 1}, int64[2] over = {1, 2}>
        {s = Shape(x) m = Mul(s, by) d = Div(m, over) y = Reshape(x, d) z = NonZero(x)}""")
    output = rewrite(model, "m.onnx", "--dim=n=5")
    assert "outputs still dynamic: z [2, found]" in output
    assert "the first is z (NonZero), so inference stops at the node 'z'" in output
    assert shapes("m.onnx")["y"] == [10, 3]


def test_sizes_are_computed_through_masks_steps_and_settled_branches(rewrite):
    model = write("""(float[n, 6] x) => (float[a, b] wide, float[c, 6] some, float[d, e] taken)
        <int64[2] keep = {-1, 6}, int64[2] ones = {1, 1}, int64[1] back = {-7}, int64[1] two = {2},
         int64[1] zero = {0}, int64[1] five = {5}> {
        negative = Less(keep, ones) to = Where(negative, ones, keep)
        wide = Expand(x, to)
        rows = Shape<end = 1>(x) half = Div(back, two) step = Sub(rows, five) by = Add(step, two)
        some = Slice(x, half, rows, zero, by)
        is_five = Equal(rows, five)
        taken = If(is_five) <then_branch = t () => (float[] p) {p = Transpose(x)},
                             else_branch = e () => (float[] q) {q = Relu(x)}>}""")
    assert "all shapes are fixed" in rewrite(model, "m.onnx", "--dim=n=5")
    assert [shapes("m.onnx")[n] for n in ("wide", "some", "taken")] == [[5, 6], [2, 6], [6, 5]]


def test_a_checksum_lets_audit_see_a_changed_byte(rewrite, command):
    rewrite(MLP, "m.onnx", "--min-size=0", "--checksum")
    command("audit", "m.onnx")
    with Path("m.onnx.data").open("r+b") as data:
        data.write(b"\x01")
    assert "checksum" in command("audit", "m.onnx", code=1)


def test_no_shape_is_taken_from_a_default_or_from_the_first_turn_of_a_loop(rewrite):
    model = write("""(float[n] x, int64[2] to, int64 turns) => (float[a, b] y, float[grown] z)
        <int64[2] to = {2, 2}> {
        y = Reshape(x, to)
        z = Loop(turns, , x) <body = b (int64 i, bool c, float[] v) => (bool d, float[] w) {
            d = Identity(c) w = Concat<axis = 0>(v, v)
        }>}""")
    rewrite(model, "m.onnx", "--dim=n=4")
    assert (shapes("m.onnx")["y"], shapes("m.onnx")["z"]) == (["a", "b"], ["grown"])


@pytest.mark.parametrize(
    "node",
    [
        "y, rest = Split(x, told)",
        "y = Squeeze(x, told)",
        "y = ReduceSum(x, told)",
        "y = Slice(x, one, three, told)",
        "y = Slice(x, one, three, zero, told)",
        "y = Pad(x, pads, , told)",
        "y = DFT(x, told)",
        "y = Unsqueeze(x, told)",
        "y = Tile(x, told)",
        "y = Resize(x, , , told)",
        "y, places = TopK<axis = 0>(x, told)",
    ],
)
def test_an_operand_of_unknown_value_is_not_taken_for_one_left_out(rewrite, node):
    constants = (
        "int64[1] zero = {0}, int64[1] one = {1}, int64[1] three = {3}, int64[2] pads = {1, 1}"
    )
    model = write(f"(float[n, 6, 1] x, int64[k] told) => (float[] y) <{constants}> {{{node}}}")
    assert "outputs still dynamic: y" in rewrite(model, "m.onnx", "--dim=n=4", "--no-verify")


def test_tensors_that_ort_needs_inline_stay_so(rewrite):
    rewrite(KV_CACHE, "m.onnx", "--min-size=0")
    inline = {h.name for h in held_tensors(read_model(Path("m.onnx"))) if not is_external(h.tensor)}
    assert inline == {"by_head", "heads_joined", "mask_axes"}


def test_keys_stay_true_and_tied_weights_stay_tied(rewrite):
    data = np.random.default_rng(0).bytes(3000)
    Path("w").write_bytes(data)
    model, own_digest = read_model(MLP), hashlib.sha1(data[1100:1228]).hexdigest()
    w1, b1, w2 = model.graph.initializer
    for tensor, keys in (
        (w1, {"offset": "1100", "checksum": own_digest, "prepacked_0": "Gemm+7|2000;1000;0"}),
        (w2, {"offset": "1100", "checksum": hashlib.sha1(data).hexdigest()}),
        (b1, {"offset": "8", "basepath": "elsewhere", "origin": "kept"}),
    ):
        clear_data(tensor)
        tensor.data_location = tensor.EXTERNAL
        for key, value in ({"location": "w"} | keys).items():
            tensor.external_data.add(key=key, value=value)
    Path("in.onnx").write_bytes(model.SerializeToString())
    rewrite("in.onnx", "m.onnx", "--min-size=0")
    w1, b1, w2 = read_model(Path("m.onnx")).graph.initializer
    assert span_of(w1) == span_of(w2)
    assert keys_of(w1)["checksum"] == own_digest
    assert keys_of(w2)["checksum"] == hashlib.sha1(Path("m.onnx.data").read_bytes()).hexdigest()
    assert b"".join(read_span(Path(), *prepacked_spans(w1))) == data[2000:]
    assert list(keys_of(b1)) == ["location", "offset", "length", "origin"]


def test_in_place_the_data_file_keeps_its_name_and_nothing_is_left_over(rewrite):
    rewrite(MLP, "m.onnx", "--min-size=128")
    rewrite(MLP, "fresh/m.onnx", "--min-size=0")
    rewrite("m.onnx", "m.onnx", "--min-size=0")
    assert files() == files("fresh")


@pytest.mark.parametrize("source", ["m.onnx", "backup.onnx"])
def test_data_that_a_copy_of_the_model_uses_is_spared(rewrite, source):
    rewrite(MLP, "m.onnx", "--min-size=128")
    Path("backup.onnx").write_bytes(Path("m.onnx").read_bytes())
    rewrite(source, "m.onnx", "--min-size=0")
    assert meaning("backup.onnx") == meaning("m.onnx") == meaning(MLP)


def test_a_strangers_file_is_not_overwritten(rewrite):
    Path("m.onnx.data").write_text("notes")
    assert "m.onnx.1.data" in rewrite(MLP, "m.onnx", "--min-size=0")
    assert Path("m.onnx.data").read_text() == "notes"


@pytest.mark.parametrize(
    ("out", "words"),
    [("m.onnx.data", "holds the model's weights"), (".", "not a file"), ("m.json", "binary")],
)
def test_an_unfit_target_is_refused(rewrite, out, words):
    rewrite(MLP, "m.onnx", "--min-size=0")
    before = files()
    assert words in rewrite("m.onnx", out, code=2)
    assert files() == before


@posix_only
@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_download_cache_is_read_and_its_blobs_are_never_written(rewrite, link):
    rewrite(MLP, "blobs/m.onnx", "--min-size=128")
    blobs = files("blobs")
    for name in blobs:
        link(Path("blobs", name).absolute(), name)
    rewrite("m.onnx", "m.onnx", "--min-size=128", "--dim=batch=1")
    assert files("blobs") == blobs
    weights = (m.graph.initializer[0] for m in (onnx.load("m.onnx"), read_model(MLP)))
    np.testing.assert_array_equal(*map(numpy_helper.to_array, weights))


@posix_only
def test_a_private_model_stays_private(rewrite):
    rewrite(MLP, "m.onnx")
    Path("m.onnx").chmod(0o600)
    rewrite("m.onnx", "m.onnx", "--min-size=0")
    assert {Path(name).stat().st_mode & 0o777 for name in files()} == {0o600}


def test_long_work_shows_progress(rewrite, monkeypatch):
    assert "%" not in rewrite(MLP, "quick.onnx")
    monkeypatch.setattr("ort_roundtrip.workflows.rewrite._SECONDS_BETWEEN_REPORTS", -1)
    assert "writing m.onnx.data: 100%" in rewrite(MLP, "m.onnx", "--min-size=0")
