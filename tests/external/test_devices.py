"""A provider with memory of its own gives the CPU provider's answers.

On such a provider, every test's control runs on the CPU. These aim at what a device gets wrong.
"""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ort_roundtrip import Block, Externalize, Options, Recipe, Reload, layouts, models

pytestmark = pytest.mark.on_a_device

LOADS = [
    *("path", "bytes", "files-in-memory", "external-initializers"),
    *("borrowed-files", "borrowed-arrays", "shared-initializers"),
]
# A shader takes 4, 2 or 1 elements at a time, as a dimension divides, and is kept for later shapes.
RECURRING_SHAPES = ((4, 8), (2, 6), (1, 1), (3, 5), (8, 4), (64, 2), (1, 1), (4, 8))
LAYOUTS = {name: (("preferredLayout", name),) for name in ("NHWC", "NCHW")}


@pytest.mark.parametrize("load", LOADS)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_weights_reach_the_device_whole(roundtrip, nodes_run, load, dtype):
    """A device copies in words of 4 or 16 bytes. These fill no word, and lie at odd offsets."""
    sizes = (132, 4100, 2**20 + 4) if dtype == "float32" else (130, 4098, 2**20 + 2)
    model = Recipe(tuple(Block("elementwise", size, dtype) for size in sizes))
    trip = roundtrip(model).externalize(Externalize(threshold=128, alignment=1))
    ran = nodes_run(trip.reload(Reload(load)))
    assert ran.on_the_cpu < len(sizes) <= ran.on_the_device


@given(model=models(shapes="dynamic"), shapes=st.permutations(RECURRING_SHAPES))
def test_no_shader_is_kept_for_a_shape_that_it_does_not_fit(roundtrip, model, shapes):
    roundtrip(model).reload(Reload(sizes=tuple(shapes))).assert_matches_baseline()


@pytest.mark.only_on("webgpu")
@pytest.mark.parametrize("preferred", LAYOUTS.values(), ids=LAYOUTS)
@given(model=models(blocks=["conv", "normalization"]), layout=layouts())
def test_weights_follow_a_change_of_layout(roundtrip, preferred, model, layout):
    trip = roundtrip(model, Options(provider_options=preferred))
    trip.externalize(layout).reload().assert_matches_baseline()


@pytest.mark.only_on("webgpu")
def test_channels_last_adds_a_transpose_on_each_side(roundtrip, nodes_run):
    conv = Recipe((Block("conv"),))
    last, first = (
        nodes_run(roundtrip(conv, Options(provider_options=o))) for o in LAYOUTS.values()
    )
    assert last.on_the_device > first.on_the_device


@pytest.mark.parametrize("load", ["path", "external-initializers"])
def test_a_graph_is_split_with_the_cpu(roundtrip, nodes_run, load):
    """No device has a kernel for LabelEncoder, so each value crosses over and back."""
    blocks = (Block(), Block("label-encoder", dtype="int64", chained=True), Block(chained=True))
    trip = roundtrip(Recipe(blocks)).externalize().reload(Reload(load, RECURRING_SHAPES[:3]))
    ran = nodes_run(trip)
    assert ran.on_the_cpu > 0 < ran.on_the_device
