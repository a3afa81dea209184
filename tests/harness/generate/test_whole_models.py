"""Each family of whole models is drawn in each precision, and ends in its fused kernels."""

import random
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, seed, settings

from ort_roundtrip import Architecture, Case, Externalize, Reload, architectures
from ort_roundtrip.checks.run import run_case
from ort_roundtrip.engine.optimized_graph import optimized_graph
from ort_roundtrip.engine.record import Runtimes
from ort_roundtrip.engine.recorder import ask
from ort_roundtrip.engine.run import stored_case
from ort_roundtrip.errors import InputError
from ort_roundtrip.generate.architectures import FAMILIES, build_architecture
from ort_roundtrip.generate.features import features_of
from ort_roundtrip.runtime.runtime import open_runtime
from ort_roundtrip.search.architectures import draw_architecture_case
from ort_roundtrip.search.routes import ROUTES
from ort_roundtrip.storage.tensors import byte_size
from ort_roundtrip.triage.shrink import shrink
from ort_roundtrip.values.base import to_json
from ort_roundtrip.values.decode import decoded

DECODER = Architecture("decoder", width=64, exporter="torchscript")
ENCODER = Architecture("encoder", width=64, exporter="torchscript")
NETWORK = Architecture("convolutional", width=64)
# Kernels that only the optimizer makes, and for a precision also those that compute in it.
KERNELS = {
    DECODER: "SimplifiedLayerNormalization QuickGelu FusedMatMul Split",
    replace(DECODER, precision="float16"): "QuickGelu Split",
    replace(DECODER, precision="dynamic-int8"): "DynamicQuantizeMatMul MatMulIntegerToFloat",
    replace(DECODER, precision="qdq"): "QLinearMatMul SimplifiedLayerNormalization",
    replace(DECODER, precision="qoperator"): "QLinearMatMul SimplifiedLayerNormalization",
    replace(DECODER, precision="4-bit"): "MatMulNBits QuickGelu",
    replace(DECODER, attention="onnx"): "Attention RotaryEmbedding RMSNormalization QuickGelu",
    replace(DECODER, attention="group-query"): "GroupQueryAttention QuickGelu",
    replace(DECODER, merged=True): "If SimplifiedLayerNormalization QuickGelu",
    ENCODER: "SkipLayerNormalization BiasGelu FusedMatMul",
    replace(ENCODER, exporter="dynamo"): "SkipLayerNormalization BiasGelu FusedMatMul",
    replace(ENCODER, precision="float16"): "SkipLayerNormalization",
    replace(ENCODER, precision="dynamic-int8"): "DynamicQuantizeMatMul MatMulIntegerToFloat",
    replace(ENCODER, precision="qdq"): "QLinearMatMul SkipLayerNormalization",
    replace(ENCODER, precision="qoperator"): "QLinearMatMul SkipLayerNormalization",
    replace(ENCODER, precision="4-bit"): "MatMulNBits SkipLayerNormalization",
    NETWORK: "Conv+activation",
    replace(NETWORK, precision="float16"): "Conv",
    replace(NETWORK, precision="dynamic-int8"): "ConvInteger DynamicQuantizeMatMul",
    replace(NETWORK, precision="qdq"): "QLinearConv QGemm",
    replace(NETWORK, precision="qoperator"): "QLinearConv+channels_last QLinearAdd NhwcMaxPool",
    Architecture("classical"): "OneHotEncoder LabelEncoder Scaler TreeEnsembleClassifier ZipMap",
}
KINDS = {(name, precision) for name, each in FAMILIES.items() for precision in each.precisions}


def name_of(model):
    return "-".join(map(str, model.non_default().values()))


@pytest.fixture(scope="module")
def runtimes():
    with open_runtime(None) as runtime:
        yield Runtimes(runtime, runtime)


def test_each_family_is_drawn_in_each_of_its_precisions():
    drawn = set()

    @seed(1)
    @settings(max_examples=200, database=None)
    @given(architectures())
    def draw(model):
        drawn.add((model.family, model.precision))

    draw()
    assert drawn == KINDS == {(model.family, model.precision) for model in KERNELS}


@pytest.mark.parametrize("model", KERNELS, ids=name_of)
def test_model_ends_in_its_fused_kernels(model, runtimes):
    with (
        stored_case(Case(model, (Reload(),)), runtimes) as record,
        optimized_graph(record.subject(record.stage)) as graph,
    ):
        kernels = {f"{node.op_type}+{each.name}" for node in graph.nodes for each in node.attribute}
        assert {*KERNELS[model].split()} <= kernels | {*graph.operators}


def test_cases_take_each_route_and_each_kind_of_step():
    rng = random.Random(1)
    cases = [draw_architecture_case(lambda _, choices: rng.choice(choices)) for _ in range(1500)]
    met = set().union(*map(features_of, cases))
    assert {route.feature for route in ROUTES.values() if "route=" not in route.feature} <= met
    steps = ("externalize", "save", "fix-shapes", "move", "compile", "tool")
    assert {
        "reload.run=shared-cache",
        "reload.threads=several",
        *(f"step={s}" for s in steps),
    } <= met
    assert all(decoded(to_json(case), Case, "") == case for case in cases[:100])


@pytest.mark.parametrize("threshold", [128, 1024, 1 << 20])
def test_widths_move_a_weight_across_each_threshold(threshold):
    models = (build_architecture(replace(ENCODER, width=width), 0).model for width in (16, 288))
    narrow, wide = (map(byte_size, model.graph.initializer) for model in models)
    assert any(small < threshold <= large for small, large in zip(narrow, wide, strict=True))


@pytest.mark.parametrize("merged", [False, True])
@pytest.mark.parametrize("attention", ["plain", "onnx", "group-query"])
def test_token_with_its_cache_fed_back_has_the_logits_of_a_longer_prompt(
    attention, merged, runtimes
):
    model = replace(DECODER, layers=2, attention=attention, grouped=True, merged=merged)
    prompt, token = (2, 3, 0), (2, 1, 3)
    with run_case(Case(model, (Reload(sizes=(prompt, token)),)), runtimes) as record:
        ids = np.hstack([record.feeds[sizes]["input_ids"] for sizes in (prompt, token)])
        feed = record.source.feeds((2, 4, 0)) | {"input_ids": ids}
        script = "result = ort.InferenceSession(path).run(['logits'], feed)[0]"
        at_once = ask(record, script, path=str(record.untouched.path), feed=feed)
        np.testing.assert_allclose(record.expected[token]["logits"], at_once[:, -1:], atol=1e-4)


def test_failure_shrinks_to_the_fewest_layers():
    def fails(case):
        return case.model.layers >= 2 and case.model.precision == "4-bit"

    bulky = Architecture("decoder", "4-bit", 4, 288, attention="onnx", tied=True)
    shrunk = shrink(Case(bulky, (Externalize(), Reload())), fails, 600)
    assert shrunk.model == Architecture("decoder", "4-bit", 2)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Architecture("diffusion"), "no family 'diffusion'"),
        (Architecture("encoder", tied=True), "has no tied"),
        (Architecture("classical", "4-bit"), "not made in 4-bit"),
        (Architecture("decoder", width=20), "multiple of 16"),
    ],
)
def test_impossible_model_is_refused(model, message):
    with pytest.raises(InputError, match=message):
        build_architecture(model, 0)
