"""The session options behind onnxruntime_perf_test's --opt_* flags do what the flags say.

They came with microsoft/onnxruntime PR 26441. `ort-roundtrip perf` sets the same options.
"""

import pytest

from ort_roundtrip import Block, Options, OrtSave, Recipe

# Only its kernels save what they pack.
on_cpu = pytest.mark.only_on("cpu")

SIZE = 4096
# At this level each operator stays itself, and keeps the weight that it was given.
BASIC = Options("basic")
WITH_PREPACKS = OrtSave(data_file="model.data", prepacks=True)
PREPACKED = {
    "MatMul": Block("matmul", SIZE),
    "Gemm": Block("gemm", SIZE),
    "ConvTranspose": Block("conv", SIZE, options=(("op", "ConvTranspose"),)),
    "LSTM": Block("recurrent", SIZE),
    "GRU": Block("recurrent", 3 * SIZE, options=(("op", "GRU"),)),
}


def weights_of(*sizes):
    return Recipe(tuple(Block("gather", size, "uint8") for size in sizes))


def test_without_opt_data_every_weight_stays_inline(roundtrip, saved_weights):
    assert saved_weights(roundtrip(weights_of(SIZE, 2**20)).save(OrtSave())).external == []


@pytest.mark.parametrize("size", [300, 1024, 2**20 + 1])
def test_opt_weight_min_size_holds_to_the_byte(roundtrip, saved_weights, size):
    save = OrtSave(data_file="model.data", min_size=size)
    saved = saved_weights(roundtrip(weights_of(size - 1, size, size + 1)).save(save))
    assert saved.external == [size, size + 1]
    assert size - 1 in saved.inline


@on_cpu
@pytest.mark.parametrize("block", PREPACKED.values(), ids=PREPACKED)
def test_opt_save_prepacks_writes_prepacks_that_reload(roundtrip, saved_weights, block):
    saved = saved_weights(roundtrip(Recipe((block,)), BASIC).save(WITH_PREPACKS))
    assert block.size in saved.prepacked


def test_no_prepacks_are_written_unless_asked_for(roundtrip, saved_weights):
    saved = saved_weights(roundtrip(Recipe(), BASIC).save(OrtSave(data_file="model.data")))
    assert (saved.external, saved.prepacked) == ([SIZE], [])


@on_cpu
def test_a_weight_that_stays_inline_gets_no_prepack(roundtrip, saved_weights):
    model = Recipe((Block("matmul", 512), Block("matmul", SIZE)))
    saved = saved_weights(roundtrip(model, BASIC).save(WITH_PREPACKS))
    assert (saved.inline, saved.prepacked) == ([512], [SIZE])


@on_cpu
@pytest.mark.large
def test_opt_data_saves_a_model_over_2_gb(roundtrip, saved_weights, large_model):
    assert sum(saved_weights(roundtrip(large_model).save(WITH_PREPACKS)).prepacked) > 2**31
