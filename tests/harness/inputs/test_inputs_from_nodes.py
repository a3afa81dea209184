"""Sizes and values are read from the nodes that use an input."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from ort_roundtrip import ModelFile
from ort_roundtrip.inputs.derive import derive_inputs

HEAD = '<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 3, "com.microsoft" : 1]>'
# No name says what the last axis of the cache is.
ATTENTION = """(int64[batch, new] input_ids, int64[batch, total] attention_mask, int32[batch] lens,
    int32 all, float[batch, 2, old, d] past_key, float[batch, 2, old, d] past_value) => (y) {
    qkv = Gather(table, input_ids)
    y, key, value = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2>
        (qkv, , , past_key, past_value, lens, all) }"""
SCALER = "s = ai.onnx.ml.Scaler <offset = [45.0, 60000.0], scale = [0.1, 0.0001]> (x)"


def parse(graph, **weights):
    model = onnx.parser.parse_model(f"{HEAD} g {graph}")
    for name, values in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
    return model


def derive(model, **given):
    return derive_inputs(model, ModelFile("", **given), (2, 16, 7), 0)


@pytest.mark.parametrize(
    ("given", "cached", "total"),
    [
        ({}, 7, 23),
        ({"dims": (("d", 12),)}, 7, 23),
        ({"dims": (("old", 40),)}, 40, 56),
        ({"dims": (("total", 20),)}, 4, 20),
        ({"shapes": (("past_key", (2, 2, 5, 12)),)}, 5, 21),
    ],
)
def test_head_size_comes_from_the_attention_and_a_given_size_spoils_no_other(given, cached, total):
    feed = derive(parse(ATTENTION, table=np.ones((10, 8 * 12), "f")), **given)
    assert feed["past_key"].shape == feed["past_value"].shape == (2, 2, cached, 12)
    assert feed["attention_mask"].shape == (2, total)


@pytest.mark.parametrize(
    ("kind", "attribute", "known"),
    [
        ("string", 'cats_strings = ["oslo", "rome"]', {"oslo", "rome"}),
        ("int64", "cats_int64s = [110, 250, 990]", {110, 250, 990}),
    ],
)
def test_encoder_gets_each_of_its_categories_and_no_other(kind, attribute, known):
    model = parse(f"({kind}[n, 1] x) => (y) {{ y = ai.onnx.ml.OneHotEncoder <{attribute}> (x) }}")
    assert set(derive(model)["x"].flat) == known


def test_stft_gets_several_windows():
    graph = "(float[b, t, 1] x) => (y) { y = STFT(x, step, window) }"
    assert derive(parse(graph, step=160, window=np.ones(400, "f")))["x"].shape[1] > 4 * 400


def test_text_is_made_of_the_vocabulary():
    model = parse("""(string[n, 1] x) => (y) {
        words = com.microsoft.Tokenizer <mark = 0, mincharnum = 1, pad_value = "#",
            separators = [" "]> (x)
        y = TfIdfVectorizer <pool_strings = ["red", "green", "blue"], ngram_indexes = [0, 1, 2],
            ngram_counts = [0], min_gram_length = 1, max_gram_length = 1, max_skip_count = 0,
            mode = "TF"> (words) }""")
    texts = derive(model)["x"].ravel()
    assert {word for text in texts for word in text.split()} == {"red", "green", "blue"}
    assert " " in texts[0]


def test_numbers_have_the_mean_and_deviation_of_their_scaler():
    rows = derive(parse(f"(float[n, 2] x) => (s) {{ {SCALER} }}"))["x"]
    assert rows.mean(axis=0) == pytest.approx([45, 60_000], rel=0.05)
    assert rows.std(axis=0) == pytest.approx([10, 10_000], rel=0.2)


def staircase(thresholds):
    """Return a scaler and a tree whose splits each lie on the false side of the one before."""
    model = parse(f"(float[n, 2] x) => (float[n, 1] y) {{ {SCALER} }}")
    splits, count = len(thresholds), 2 * len(thresholds) + 1
    rest = [0] * (splits + 1)
    tree = helper.make_node(
        "TreeEnsembleRegressor",
        ["s"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=[0] * count,
        nodes_nodeids=range(count),
        nodes_featureids=[at % 2 for at in range(count)],
        nodes_modes=["BRANCH_LEQ"] * splits + ["LEAF"] * (splits + 1),
        nodes_values=[*map(float, [*thresholds, *rest])],
        nodes_truenodeids=[*range(splits + 1, count), *rest],
        nodes_falsenodeids=[*range(1, splits + 1), *rest],
        target_treeids=rest,
        target_nodeids=range(splits, count),
        target_ids=rest,
        target_weights=[*map(float, range(splits + 1))],
    )
    model.graph.node.append(tree)
    return model


@pytest.mark.parametrize(
    ("thresholds", "share"),
    [
        (range(10, 50), "40 of 40 splits (100%)"),
        # No value that is over 30 can be under 20.
        ([30, 5, 20], "2 of 3 splits (67%)"),
    ],
)
def test_check_reaches_both_sides_of_deep_splits_and_says_how_many(
    command, tmp_path, thresholds, share
):
    onnx.save(staircase(thresholds), path := tmp_path / "m.onnx")
    quick = ("--timing-seconds=0", "--skip=externalize,fix-shapes,save,costs")
    assert f"both sides of {share}" in command("check", path, *quick, f"--ort-out={tmp_path / 'o'}")
