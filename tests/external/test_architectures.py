"""Whole models keep their answers on every round trip. test_timings.py times them.

The first tests make sure of what every run must meet. The last draws any model on any route.
"""

import pytest
from hypothesis import given

from ort_roundtrip import Architecture, FixShapes, Reload, architecture_cases

pytestmark = pytest.mark.on_cpu_or_with_baseline

# A decoder's sizes are its batch, its new tokens and those in its cache.
PROMPT, TOKEN = (1, 15, 0), (1, 1, 15)
SERVED = (PROMPT, TOKEN, (1, 1, 16), (1, 1, 17))
PICTURE = (1, 224, 224)
QUANTIZED = ["dynamic-int8", "qdq", "qoperator"]


@pytest.mark.parametrize("precision", ["float32", "float16", "4-bit"])
@pytest.mark.parametrize("attention", ["plain", "onnx", "group-query"])
def test_decoder_is_served_and_then_fixed_for_a_prompt_and_a_token(roundtrip, attention, precision):
    model = Architecture("decoder", precision, 2, 64, attention=attention, grouped=True)
    trip = roundtrip(model).externalize().reload(Reload(sizes=SERVED))
    trip = trip.reload(Reload(sizes=SERVED, run="io-binding", threads="several"))
    for sizes in (PROMPT, TOKEN):
        trip = trip.fix_shapes(FixShapes(sizes=sizes)).reload()
    trip.assert_matches_baseline()


@pytest.mark.parametrize("precision", ["float32", "float16", "4-bit"])
def test_decoder_extends_its_cache_in_place(roundtrip, precision):
    model = Architecture("decoder", precision, 2, 128, attention="group-query", grouped=True)
    trip = roundtrip(model).externalize()
    for threads in ("usual", "several"):
        trip = trip.reload(Reload(sizes=SERVED, run="shared-cache", threads=threads))
    trip.assert_matches_baseline()


@pytest.mark.parametrize("precision", ["float32", "float16", *QUANTIZED])
def test_convolutional_network_takes_a_whole_picture(roundtrip, precision):
    trip = roundtrip(Architecture("convolutional", precision, width=64)).externalize()
    trip = trip.reload(Reload(sizes=(PICTURE,), threads="several"))
    trip.fix_shapes(FixShapes(sizes=PICTURE)).assert_matches_baseline()


@pytest.mark.parametrize(
    "model",
    [
        Architecture("encoder", width=64, exporter="torchscript"),
        Architecture("encoder", "dynamic-int8", width=64),
        Architecture("classical"),
        Architecture("classical", classes=2),
    ],
    ids=["encoder", "encoder-int8", "classical", "classical-binary"],
)
def test_model_matches_when_external_and_saved_by_ort(roundtrip, model):
    roundtrip(model).externalize().reload().save().assert_matches_baseline()


@given(case=architecture_cases())
def test_any_model_through_any_steps_and_on_any_route(roundtrip, case):
    roundtrip(case).assert_matches_baseline()
