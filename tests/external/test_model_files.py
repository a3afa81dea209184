"""The graphs in models/, and each --ort-model, survive the same round trips."""

import pytest

from ort_roundtrip import Externalize, FixShapes, OrtSave, Reload


def test_model_runs_as_given(roundtrip, own_model):
    outcome = roundtrip(own_model).reload().assert_matches_baseline()
    assert not outcome.unsupported, "this runtime cannot run the model at all"


@pytest.mark.parametrize("writer", ["ours", "onnx"])
def test_model_matches_when_externalized(roundtrip, model_file, writer):
    several_shapes = Reload(sizes=((2, 16, 7), (1, 5, 3)))
    trip = roundtrip(model_file).externalize(Externalize(writer, threshold=128))
    trip.reload(several_shapes).assert_matches_baseline()


@pytest.mark.parametrize("prepacks", [False, True], ids=["plain", "prepacked"])
def test_model_matches_when_saved_by_ort(roundtrip, model_file, prepacks):
    save = OrtSave(data_file="model.data", prepacks=prepacks)
    roundtrip(model_file).save(save).reload(Reload(sizes=((2, 16, 7),))).assert_matches_baseline()


@pytest.mark.parametrize("route", ["ours", "ort-functions", "override-name"])
def test_model_matches_with_fixed_shapes(roundtrip, model_file, route):
    trip = roundtrip(model_file).externalize(Externalize(threshold=128))
    for sizes in ((2, 16, 7), (1, 5, 3)):
        trip = trip.fix_shapes(FixShapes(route, sizes)).reload()
    trip.assert_matches_baseline()
