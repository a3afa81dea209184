"""A provider that compiles a graph brings its own shape inference and its own kernels.

These cases are listed and not drawn, so a new kind of block meets the provider at once.
"""

from itertools import product

import pytest

from ort_roundtrip import Block, FixShapes, Options, Recipe, Reload
from ort_roundtrip.generate.registry import BLOCKS

pytestmark = pytest.mark.only_on("openvino", "migraphx", "qnn")

# A kernel for one row, or for a few, is not the one for many.
MANY_ROWS = (17,)


def assert_runs(roundtrip, block):
    trip = roundtrip(Recipe((block,)), Options("off"))
    trip.fix_shapes(FixShapes(sizes=MANY_ROWS)).reload(Reload()).assert_matches_baseline()


def computed_size(link, consumer):
    options = {"source": "rows-slice", "first": link, "consumer": consumer}
    return Block("count", options=tuple(options.items()))


@pytest.mark.parametrize("kind", BLOCKS)
def test_each_kind_of_block_compiles(roundtrip, kind):
    assert_runs(roundtrip, Block(kind, dtype=BLOCKS[kind].dtypes[0]))


@pytest.mark.parametrize("link", dict.fromkeys(BLOCKS["count"].options["first"]))
def test_each_way_to_compute_a_size_compiles(roundtrip, link):
    assert_runs(roundtrip, computed_size(link, "every"))


@pytest.mark.parametrize("consumer", dict.fromkeys(BLOCKS["count"].options["consumer"]))
def test_each_operator_takes_a_size_that_was_negative_on_the_way(roundtrip, consumer):
    assert_runs(roundtrip, computed_size("negate", consumer))


@pytest.mark.parametrize("dtype", dict.fromkeys(BLOCKS["dequantize"].dtypes))
def test_quantized_weights_of_odd_sizes_compile(roundtrip, dtype):
    for size, scales in product((124, 1023), ("tensor", "axis")):
        assert_runs(roundtrip, Block("dequantize", size, dtype, options=(("scales", scales),)))
