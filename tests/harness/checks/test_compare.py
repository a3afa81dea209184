"""The judge of outputs."""

import numpy as np
import pytest

from ort_roundtrip.checks.compare import Tolerance, differences

NAN, INF = np.nan, np.inf


def difference(want, got, **measures):
    return next(iter(differences({"y": want}, {"y": got}, lambda *_: Tolerance(**measures))), None)


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    "array", [floats(1, NAN, INF, -INF), floats(), np.array(3), np.array(["a"], object)], ids=repr
)
def test_output_equals_its_copy(array):
    assert difference(array, array.copy()) is None


def test_message_names_the_worst_element():
    want = np.zeros((2, 3), np.float32)
    assert str(difference(want, floats([0, 1, 0], [0, 0, 5]))) == (
        "output 'y' differs at index [1, 2]: expected 0.0, got 5.0 (2 of 6 values differ)"
    )


@pytest.mark.parametrize(("want", "got"), [((3,), (1, 3)), ((), (1,)), ((0, 2), (2, 0))], ids=str)
def test_shapes_must_be_equal_not_just_broadcast(want, got):
    assert difference(np.ones(want), np.ones(got)).symptom == "wrong-shape"


def test_equal_values_in_another_dtype_differ():
    assert "expected float32, got float64" in difference(floats(1), np.ones(1)).how


@pytest.mark.parametrize(("want", "got"), [(1, NAN), (NAN, 1), (INF, -INF), (INF, NAN), (1, INF)])
def test_no_tolerance_covers_a_nan_or_an_infinity(want, got):
    assert "index [1]" in difference(floats(1, want), floats(1, got), relative=1e6).how


def test_tolerance_is_a_share_of_each_element():
    want = floats(-1e9, 1, INF)
    assert difference(want, floats(-1.005e9, 1.005, INF), relative=0.01) is None
    assert "index [1]" in difference(want, floats(-1e9, 1.02, INF), relative=0.01).how


@pytest.mark.parametrize("mask", [-1e4, -1e9, -INF, 1e9])
@pytest.mark.parametrize("measure", ["cosine", "top1"])
def test_measures_of_a_row_look_past_any_number_of_masks(mask, measure):
    want, other = (np.random.default_rng(seed).normal(size=(8, 16)) for seed in (0, 1))
    masks = np.full((8, 100), mask)
    want, other, near = (np.hstack([a, masks]) for a in (want, other, want * 1.001))
    assert difference(want, other, **{measure: 0.9})
    assert not difference(want, near, **{measure: 0.9})


def test_integers_are_exact_whatever_the_tolerance():
    assert difference(np.array(2**62), np.array(2**62 + 1), relative=0.5).symptom == "wrong-value"


def test_sequences_are_compared_item_by_item():
    assert "'y[1]' differs" in str(difference([floats(1), floats(2)], [floats(1), floats(3)]))
    assert difference([floats(1), floats(2)], [floats(1)]).symptom == "wrong-shape"
