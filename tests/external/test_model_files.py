"""The graphs in models/, and each --ort-model, survive the same round trips."""

import pytest

from ort_roundtrip import Externalize, FixShapes, OrtSave, Reload


def test_model_runs_as_given_and_passes_check(assert_passes_check, own_model):
    assert_passes_check(own_model)


@pytest.mark.parametrize("writer", ["ours", "onnx"])
def test_model_matches_when_externalized(roundtrip, model_file, sizes_for, writer):
    trip = roundtrip(model_file).externalize(Externalize(writer, threshold=128))
    trip.reload(Reload(sizes=sizes_for(model_file))).assert_matches_baseline()


@pytest.mark.parametrize("prepacks", [False, True], ids=["plain", "prepacked"])
def test_model_matches_when_saved_by_ort(roundtrip, model_file, sizes_for, prepacks):
    trip = roundtrip(model_file).save(OrtSave(data_file="model.data", prepacks=prepacks))
    trip.reload(Reload(sizes=sizes_for(model_file)[:1])).assert_matches_baseline()


@pytest.mark.parametrize("route", ["ours", "ort-functions", "override-name"])
def test_model_matches_with_fixed_shapes(roundtrip, model_file, sizes_for, route):
    trip = roundtrip(model_file).externalize(Externalize(threshold=128))
    for sizes in sizes_for(model_file):
        trip = trip.fix_shapes(FixShapes(route, sizes)).reload()
    trip.assert_matches_baseline()
