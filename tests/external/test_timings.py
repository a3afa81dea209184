"""Neither external weights nor fixed shapes make a model slower."""

import pytest

from ort_roundtrip import Block, FixShapes, Recipe, Reload

pytestmark = pytest.mark.parametrize("metric", ["load", "first-run", "run"])

# Large enough that a run takes milliseconds.
MODEL = Recipe(blocks=(Block("matmul", size=2**21), Block("gemm", size=2**20)))
SIZES = (64,)


def test_external_weights(roundtrip, stopwatch, metric):
    trip = roundtrip(MODEL).externalize().reload(Reload(sizes=(SIZES,)))
    stopwatch.assert_no_slower(trip, metric)


def test_fixed_shapes(roundtrip, stopwatch, metric):
    stopwatch.assert_no_slower(roundtrip(MODEL).fix_shapes(FixShapes(sizes=SIZES)), metric)


def test_own_model(roundtrip, stopwatch, own_model, metric):
    trip = roundtrip(own_model).externalize().fix_shapes(FixShapes(sizes=(1, 16)))
    stopwatch.assert_no_slower(trip, metric)
