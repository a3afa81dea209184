"""A model that ORT dumps parses, passes onnx.checker, reloads and gives the baseline's outputs.

MIGraphX wrote its dump to a text-mode stream, in which Windows turns each LF byte into CR LF:
the bug that microsoft/onnxruntime PR 26395 fixed.
"""

import pytest

from ort_roundtrip import Block, Dump, OrtSave, Recipe

# Random bytes, among them the three that text mode damages: 0x0A, 0x0D and 0x1A.
# Every byte of each weight reaches an output.
EVERY_BYTE = Recipe((Block("gather", 16_384, "uint8"), Block("gather", 16_384, "float32")))


@pytest.mark.parametrize(
    "save",
    [OrtSave(), OrtSave(data_file="model.data"), OrtSave(format="ort")],
    ids=["one-file", "with-data-file", "ort-format"],
)
def test_optimized_model_dump_keeps_every_byte(roundtrip, save):
    roundtrip(EVERY_BYTE).save(save).reload().assert_matches_baseline()


@pytest.mark.only_on("migraphx")
def test_migraphx_dump_keeps_every_byte(roundtrip):
    outcome = roundtrip(EVERY_BYTE).save(Dump()).reload().assert_matches_baseline()
    assert not outcome.unsupported
