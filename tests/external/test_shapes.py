"""Fixing a model's shapes changes neither its answers nor its weights."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ort_roundtrip import Reload, layouts, models, ort_saves, rewrites, session_options

ROUTES = ["ours", "ort-command", "ort-functions", "override-name", "override-denotation"]
dynamic_models = models(shapes="dynamic")


@pytest.mark.parametrize("route", ROUTES)
@given(data=st.data(), model=dynamic_models, layout=layouts())
def test_rewrite_keeps_external_weights_valid(roundtrip, route, data, model, layout):
    rewrite = data.draw(rewrites(route=route))
    roundtrip(model).externalize(layout).fix_shapes(rewrite).reload().assert_matches_baseline()


@given(model=dynamic_models, rewrite=rewrites(), layout=layouts())
def test_rewrite_may_come_before_externalizing(roundtrip, model, rewrite, layout):
    roundtrip(model).fix_shapes(rewrite).externalize(layout).reload().assert_matches_baseline()


@given(model=dynamic_models, layout=layouts(), reruns=st.lists(rewrites(), min_size=2, max_size=3))
def test_rewrite_reruns_for_several_shapes_from_one_source(roundtrip, model, layout, reruns):
    trip = roundtrip(model).externalize(layout)
    for rewrite in reruns:
        trip = trip.fix_shapes(rewrite).reload()
    trip.assert_matches_baseline()


@given(model=dynamic_models, rewrite=rewrites(), save=ort_saves(), options=session_options())
def test_ort_saves_a_model_with_fixed_shapes(roundtrip, model, rewrite, save, options):
    roundtrip(model, options).fix_shapes(rewrite).save(save).reload().assert_matches_baseline()


@given(model=models(shapes="dynamic", blocks=["count", "reshapes"]), rewrite=rewrites())
def test_shape_arithmetic_folds_to_the_same_values(roundtrip, model, rewrite):
    roundtrip(model).fix_shapes(rewrite).reload().assert_matches_baseline()


@given(model=dynamic_models, layout=layouts())
def test_one_session_takes_several_shapes_in_a_row(roundtrip, model, layout):
    growing_and_shrinking = Reload(sizes=((1,), (17, 3), (2, 5), (1,)))
    roundtrip(model).externalize(layout).reload(growing_and_shrinking).assert_matches_baseline()
