"""Weights that are in memory stay valid when a provider rewrites the model for a new shape.

OpenVINO hands two or more such weights over by address, once they add up to 32 MiB. Its rewrite
copied the model, and the addresses went stale: the bug that intel/onnxruntime PR 828 fixed.
"""

import pytest
from hypothesis import given

from ort_roundtrip import Block, FixShapes, Options, Recipe, Reload, layouts, models, rewrites

LIMIT = 32 * 2**20
BY_ADDRESS = "Initializer data is not included in the model proto"
SEVERAL_SHAPES = ((1,), (3,), (2,), (1,))
# The baseline has its weights inline, so "path" compares inline weights with those on disk.
LOADS = {"inline": "path", "arrays": "external-initializers", "files": "files-in-memory"}

each_way_into_memory = pytest.mark.parametrize("load", LOADS.values(), ids=LOADS)
each_side_of_the_limit = pytest.mark.parametrize("total", [LIMIT - 128, LIMIT], ids=["under", "at"])
each_kind_of_input = pytest.mark.parametrize("rows", ["static", "batch"], ids=["static", "dynamic"])


def two_weights(total, rows):
    return Recipe((Block("matmul", LIMIT // 2), Block("matmul", total - LIMIT // 2)), (rows,))


def assert_matches_on_the_provider(trip):
    """A provider may leave an unusual graph to the CPU, but not two MatMuls."""
    assert "takes no node" not in (trip.assert_matches_baseline().unsupported or "")


@each_side_of_the_limit
@each_kind_of_input
@each_way_into_memory
def test_weights_in_memory_last_over_several_shapes(roundtrip, load, rows, total):
    trip = roundtrip(two_weights(total, rows), Options("off")).externalize()
    assert_matches_on_the_provider(trip.reload(Reload(load, SEVERAL_SHAPES)))


@pytest.mark.only_on("openvino", built_into=">=1.24.1")
@each_side_of_the_limit
@each_kind_of_input
@each_way_into_memory
def test_only_static_inputs_take_the_address_path(roundtrip, session_log, load, rows, total):
    trip = roundtrip(two_weights(total, rows))
    trip = trip if load == "path" else trip.externalize()
    log = session_log(trip.reload(Reload(load, SEVERAL_SHAPES)))
    assert (BY_ADDRESS in log) == (rows == "static" and total == LIMIT)


@pytest.mark.only_on("openvino")
@pytest.mark.parametrize("route", ["disable-dynamic-shapes", "reshape-input"])
@each_way_into_memory
def test_openvino_rewrites_keep_large_weights_valid(roundtrip, load, route):
    trip = roundtrip(two_weights(LIMIT, "batch"))
    trip = trip if load == "path" else trip.externalize()
    trip = trip.fix_shapes(FixShapes(route)).reload(Reload(load, SEVERAL_SHAPES))
    assert_matches_on_the_provider(trip)


@pytest.mark.only_on("openvino")
@given(
    model=models(shapes="dynamic"),
    layout=layouts(),
    rewrite=rewrites(route="disable-dynamic-shapes") | rewrites(route="reshape-input"),
)
def test_openvino_rewrites_keep_any_weights_valid(roundtrip, model, layout, rewrite):
    trip = roundtrip(model).externalize(layout).fix_shapes(rewrite)
    trip.reload(Reload(sizes=SEVERAL_SHAPES)).assert_matches_baseline()


@pytest.mark.only_on("openvino", built_into="==1.22.*")
def test_disable_dynamic_shapes_rewrites_once_for_each_shape(roundtrip, session_log):
    trip = roundtrip(Recipe()).fix_shapes(FixShapes("disable-dynamic-shapes", (1,)))
    log = session_log(trip.reload(Reload(sizes=SEVERAL_SHAPES)))
    assert log.count("Creating dynamic backend") == len(set(SEVERAL_SHAPES))
