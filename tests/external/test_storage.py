"""Where a model's weights are stored does not change its answers."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ort_roundtrip import (
    Block,
    Externalize,
    OrtSave,
    Recipe,
    compilations,
    layouts,
    models,
    moves,
    ort_saves,
    reloads,
    session_options,
)


@pytest.mark.parametrize("writer", ["ours", "onnx"])
@given(data=st.data(), model=models(), options=session_options())
def test_externalized_model_matches_inline(roundtrip, writer, data, model, options):
    layout = data.draw(layouts(writer=writer))
    roundtrip(model, options).externalize(layout).reload().assert_matches_baseline()


@given(model=models(), save=ort_saves(format="onnx"), options=session_options())
def test_model_saved_by_ort_matches_its_source(roundtrip, model, save, options):
    roundtrip(model, options).save(save).reload().assert_matches_baseline()


@given(model=models(), layout=layouts(), save=ort_saves(), options=session_options())
def test_ort_saves_a_model_that_is_already_external(roundtrip, model, layout, save, options):
    roundtrip(model, options).externalize(layout).save(save).reload().assert_matches_baseline()


@given(model=models(), layout=layouts(), how=compilations(), options=session_options())
def test_compiled_model_matches_its_source(roundtrip, model, layout, how, options):
    roundtrip(model, options).externalize(layout).save(how).reload().assert_matches_baseline()


@given(model=models(), layout=layouts())
def test_externalizing_twice_takes_no_more_room(roundtrip, model, layout):
    roundtrip(model).externalize(layout).externalize(layout).reload().assert_matches_baseline()


@given(model=models(), save=ort_saves(format="onnx"), options=session_options())
def test_ort_can_save_what_it_saved(roundtrip, model, save, options):
    roundtrip(model, options).save(save).save(save).reload().assert_matches_baseline()


@given(model=models(), layout=layouts(), how=reloads())
def test_every_way_to_load_gives_the_same_answers(roundtrip, model, layout, how):
    roundtrip(model).externalize(layout).reload(how).assert_matches_baseline()


@given(model=models(), layout=layouts(), move=moves(), how=reloads())
def test_files_can_be_moved_and_linked(roundtrip, model, layout, move, how):
    roundtrip(model).externalize(layout).move(move).reload(how).assert_matches_baseline()


@pytest.mark.parametrize("bytes_over", [-1, 0, 1])
@pytest.mark.parametrize("threshold", [128, 1024, 2**20])
def test_threshold_holds_to_the_byte(roundtrip, threshold, bytes_over):
    weight = Block("dequantize", size=threshold + bytes_over, dtype="int8")
    start = roundtrip(Recipe(blocks=(weight,)))
    start.externalize(Externalize("ours", threshold)).reload().assert_matches_baseline()
    start.externalize(Externalize("onnx", threshold)).reload().assert_matches_baseline()
    start.save(OrtSave(data_file="w.bin", min_size=threshold)).reload().assert_matches_baseline()
