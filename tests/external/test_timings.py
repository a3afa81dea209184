"""No step makes a model slower, and nor does the runtime under test.

`timed_model` is each of several whole models, and each --ort-model. A decoder's prompt and its
token are timed apart.
"""

from dataclasses import replace

import pytest

from ort_roundtrip import FixShapes, OrtSave, Reload

pytestmark = pytest.mark.parametrize("metric", ["load", "first-run", "run"])

SAVE = OrtSave(data_file="model.data")


def test_external_against_inline(roundtrip, stopwatch, timed_model, sizes, metric):
    trip = roundtrip(timed_model).externalize().reload(Reload(sizes=(sizes,)))
    stopwatch.assert_no_slower(trip, metric)


def test_fixed_against_dynamic(roundtrip, stopwatch, timed_model, sizes, metric):
    trip = roundtrip(timed_model).externalize().fix_shapes(FixShapes(sizes=sizes))
    stopwatch.assert_no_slower(trip, metric)


def test_saved_against_original(roundtrip, stopwatch, timed_model, sizes, metric):
    # The timer repeats a run, and ORT plans the memory of a repeat from the saved shapes.
    trip = roundtrip(timed_model).save(SAVE).reload(Reload(sizes=(sizes, sizes)))
    stopwatch.assert_no_slower(trip, metric)


def test_prepacked_against_not(roundtrip, stopwatch, timed_model, sizes, metric):
    trip = roundtrip(timed_model).save(SAVE).save(replace(SAVE, prepacks=True))
    stopwatch.assert_no_slower(trip.reload(Reload(sizes=(sizes,))), metric)


@pytest.mark.needs_baseline
def test_runtime_against_baseline(roundtrip, stopwatch, timed_model, sizes, metric):
    stopwatch.assert_no_slower(roundtrip(timed_model).reload(Reload(sizes=(sizes,))), metric)
