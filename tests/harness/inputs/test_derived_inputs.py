"""Derived inputs are valid and revealing, and a user's own are read as people save them."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

from ort_roundtrip import ModelFile
from ort_roundtrip.checks.compare import Tolerance, differences
from ort_roundtrip.errors import InputError
from ort_roundtrip.inputs.derive import derive_inputs
from ort_roundtrip.shapes.dimensions import size_of
from ort_roundtrip.storage.reader import read_model

KV_CACHE = read_model(Path(__file__).parents[3] / "models" / "attention_kv_cache.onnxtxt")


def graph(inputs, body="y = Identity(x)", functions="", **weights):
    head = '<ir_version: 8, opset_import: ["" : 17, "local" : 1]>'
    model = onnx.parser.parse_model(f"{head} g ({inputs}) => (y) {{ {body} }} {functions}")
    for name, values in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.float32(values), name))
    return model


def derive(model, sizes=(2, 16, 7), seed=0, **given):
    return derive_inputs(model, ModelFile("", **given), sizes, seed)


def shapes(feed):
    return {name: array.shape for name, array in feed.items()}


@pytest.mark.parametrize("seed", range(3))
def test_a_table_with_all_but_two_rows_zeroed_is_exposed(seed):
    table = np.random.default_rng(0).standard_normal((30_522, 8))
    zeroed = np.where(np.arange(len(table))[:, None] < 2, table, 0)
    inputs = "int64[batch, length] input_ids, int64[batch, length] token_type_ids"
    body = "w = Gather(words, input_ids) t = Gather(types, token_type_ids) y = Add(w, t)"
    sound, damaged = (graph(inputs, body, words=w, types=table[:2]) for w in (table, zeroed))

    def difference(feed):
        outputs = ({"y": ReferenceEvaluator(m).run(None, feed)[0]} for m in (sound, damaged))
        return next(iter(differences(*outputs, lambda *_: Tolerance(1e-4))), None)

    feed = derive(sound, (1, 16), seed)
    assert difference(feed).symptom == "wrong-value"
    assert difference({name: ids % 2 for name, ids in feed.items()}) is None
    assert set(feed["token_type_ids"].flat) == {0, 1}
    assert set(feed["input_ids"].ravel() * 8 // len(table)) == set(range(8))
    assert feed["input_ids"].max() == len(table) - 1


@pytest.mark.parametrize(
    ("body", "rows"),
    [
        ("c = Cast<to = 6>(x) f = Flatten(c) y = Gather(table, f)", 50),
        ("t = DequantizeLinear(table, table) y = Gather(t, x)", 50),
        ("y = Gather<axis = -1>(table, x)", 9),
        ("a = Gather(table, x) y = Gather<axis = 1>(table, x)", 9),
        ("y = local.embed(table, x)", 50),
        ("y = If(x)<then_branch = b () => (z) { z = Gather(table, x) }>", 50),
    ],
)
def test_ids_are_followed_to_their_table(body, rows):
    embed = '<domain: "local", opset_import: ["" : 17]> embed (t, i) => (o) { o = Gather(t, i) }'
    ids = derive(graph("int64[b, n] x", body, embed, table=np.ones((50, 9))))["x"]
    assert ids.min() >= 0
    assert ids.max() == rows - 1


def test_a_mask_of_past_plus_one_leaves_room_for_one_token():
    feed = derive(KV_CACHE)
    assert shapes(feed) == {
        "input_ids": (2, 1),
        "attention_mask": (2, 8),
        "past_key": (2, 2, 7, 2),
        "past_value": (2, 2, 7, 2),
    }
    assert feed["attention_mask"].all()


@pytest.mark.parametrize("past", [0, 30])
def test_the_mask_covers_the_cache_and_the_new_tokens(past):
    feed = derive(KV_CACHE, dims=(("sequence_length", 4), ("past_sequence_length", past)))
    assert feed["attention_mask"].shape == (2, past + 4)


def test_positions_and_lengths_fit_the_sequence():
    inputs = """int64[b, s] x, int64[b, total] attention_mask, int64[b, s] position_ids,
        float[b, 2, p, 4] past_key, int64[b] x_lengths, bool[1] use_cache_branch"""
    feed = derive(graph(inputs))
    assert feed["attention_mask"].shape == (2, 23)
    assert feed["position_ids"].tolist() == [list(range(7, 23))] * 2
    assert feed["x_lengths"].tolist() == [16, 16]
    assert feed["use_cache_branch"].all()


def test_a_merged_decoder_without_a_cache_is_told_so():
    assert not derive(graph("float[b, 4] x, bool[1] use_cache_branch"))["use_cache_branch"].any()


def test_a_mask_without_a_cache_has_padding():
    mask = derive(graph("int64[b, s] x, int64[b, s] attention_mask"))["attention_mask"]
    assert mask.sum(axis=1).tolist() == [16, 12]


@pytest.mark.parametrize(
    ("inputs", "body", "weight", "shape"),
    [
        ("float[n, c, h, w] x", "y = Conv(x, k)", (8, 3, 7, 7), (2, 3, 224, 224)),
        ("float[n, c, samples] x", "y = Conv(x, k)", (8, 1, 400), (2, 1, 16_000)),
        ("float[?, ?] x", "y = Gemm<transB = 1>(x, k)", (5, 11), (2, 11)),
        ('float[n, "2*half"] x', "y = Relu(x)", (), (2, 32)),
    ],
)
def test_weights_and_formulas_decide_sizes(inputs, body, weight, shape):
    assert derive(graph(inputs, body, k=np.ones(weight)))["x"].shape == shape


def test_a_divisor_is_positive():
    assert derive(graph("float[n, 40] x", "y = Div(k, x)", k=1))["x"].min() > 0


@pytest.mark.parametrize(
    ("name", "size"),
    [("a + 1", 5), ("2*a-b", 5), ("a//0", None), ("b - a", None), ("a**a", None), ("f(a)+1", None)],
)
def test_formulas_are_arithmetic_and_nothing_more(name, size):
    assert size_of(name, {"a": 4, "b": 3}) == size


@pytest.mark.parametrize(
    ("inputs", "given", "words"),
    [
        ("float[] x", {}, "'x'.*--shape x="),
        ("float8e4m3fn[2] x", {}, "Cannot feed input 'x'"),
        ("float[n, m] x", {"dims": (("n", 10**6), ("m", 10**6))}, "1 GiB.*'x'"),
        ("string[n] x", {"dims": (("n", 6 * 10**6),)}, "1 GiB.*'x'"),
        ("float[n, m] x", {"dims": (("k", 1),)}, "no dimension 'k'.*n, m"),
        ("float[n, 3] x", {"shapes": (("z", (1,)),)}, r"no input 'z'.*x \[n, 3\]"),
        ("float[n, 3] x", {"shapes": (("x", (1, 4)),)}, "contradicts"),
        ("float[n] x", {"dims": (("n", 1),), "shapes": (("x", (4,)),)}, "both 1 and 4"),
    ],
)
def test_what_cannot_be_guessed_or_met_is_named(inputs, given, words):
    with pytest.raises(InputError, match=words):
        derive(graph(inputs), **given)


def test_given_values_are_converted_and_the_rest_is_derived_to_fit(tmp_path):
    np.savez(tmp_path / "in.npz", past_key=np.full((3, 2, 5, 2), 0.5))
    feed = derive(KV_CACHE, inputs=str(tmp_path / "in.npz"))
    assert feed["past_key"].dtype == np.float32
    assert (feed["past_key"] == 0.5).all()
    assert (feed["past_value"].shape, feed["attention_mask"].shape) == ((3, 2, 5, 2), (3, 6))


@pytest.mark.parametrize("given", ["", "test_data_set_0"])
def test_a_test_data_set_is_read_by_name_or_else_by_position(tmp_path, given):
    folder = tmp_path / "test_data_set_0"
    folder.mkdir()
    onnx.save_tensor(numpy_helper.from_array(np.array([[3]])), folder / "input_0.pb")
    mask = numpy_helper.from_array(np.array([[0, 1]]), "attention_mask")
    onnx.save_tensor(mask, folder / "input_3.pb")
    feed = derive(KV_CACHE, inputs=str(tmp_path / given))
    assert (feed["input_ids"].tolist(), feed["attention_mask"].tolist()) == ([[3]], [[0, 1]])
    assert feed["past_key"].shape == (1, 2, 1, 2)


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"ids": [[1]]}, "'ids'.*input_ids"),
        ({"input_ids": [[1.5]]}, "float64.*int64"),
        ({"input_ids": [1]}, "contradicts"),
        ({"input_ids": np.array([[None]])}, "numbers or text"),
        ({}, "holds no inputs"),
    ],
)
def test_unfit_values_are_refused(tmp_path, arrays, words):
    np.savez(tmp_path / "in.npz", **arrays)
    with pytest.raises(InputError, match=words):
        derive(KV_CACHE, inputs=str(tmp_path / "in.npz"))


def test_model_with_no_inputs_takes_the_empty_file_of_its_bundle(tmp_path):
    np.savez(tmp_path / "inputs.npz")
    assert derive(graph("", x=[1]), inputs=str(tmp_path / "inputs.npz")) == {}
