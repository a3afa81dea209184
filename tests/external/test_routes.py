"""The routes that deployments take give the answers of a plain session.

The first test draws any model on any route. The others show that a route has its effect, since one
that ORT ignored would pass too. docs/routes.md lists them.
"""

import pytest
from hypothesis import given

from ort_roundtrip import Block, Options, OrtSave, Recipe, Reload, Tool, routes

on_cpu = pytest.mark.only_on("cpu")

# No kernel pre-packs the weight of an Add, so each run reads it where it lies.
ADD = Recipe((Block("elementwise"),))
GEMM_AND_RELU = Recipe((Block("gemm", options=(("relu", True),)),))


@given(case=routes())
def test_any_model_on_any_route(roundtrip, case):
    roundtrip(case).assert_matches_baseline()


@on_cpu
@pytest.mark.parametrize("load", ["borrowed-files", "borrowed-arrays", "shared-initializers"])
def test_weights_that_are_lent_are_not_copied(roundtrip, signs, load):
    trip = roundtrip(ADD).externalize().reload(Reload(load, run="two-sessions"))
    assert signs(trip).reads_callers_memory


@on_cpu
def test_weights_that_are_handed_over_are_copied(roundtrip, signs):
    trip = roundtrip(ADD).externalize().reload(Reload("external-initializers"))
    assert not signs(trip).reads_callers_memory


@on_cpu
def test_saved_runtime_optimizations_are_applied_on_loading(roundtrip, signs):
    model = Recipe((Block("conv", options=(("after", "Relu"),)),))
    trip = roundtrip(model, Options("extended")).save(OrtSave("ort", runtime_optimizations=True))
    assert "ConvActivationFusion modified: 1" in signs(trip).log


@on_cpu
@pytest.mark.parametrize("threads", ["usual", "several", "parallel"])
def test_a_session_starts_the_threads_that_it_is_given(roundtrip, signs, threads):
    started = signs(roundtrip(ADD).reload(Reload(threads=threads))).threads_started
    assert started is None or bool(started) == (threads != "usual")


@on_cpu
@pytest.mark.parametrize(
    ("memory", "said"),
    [
        ("no-arena", "enable_cpu_mem_arena:0"),
        ("no-pattern", "enable_mem_pattern:0"),
        ("shared-arena", "will use the allocator registered with the environment"),
    ],
    ids=["no-arena", "no-pattern", "shared-arena"],
)
def test_a_session_takes_the_memory_that_it_is_told_to(roundtrip, signs, memory, said):
    assert said in signs(roundtrip(ADD).reload(Reload(memory=memory))).log


@on_cpu
def test_largest_shapes_are_held_to_the_inputs(roundtrip, signs):
    trip = roundtrip(ADD).reload(Reload(max_shapes="largest"))
    with pytest.raises(Exception, match="max_shape_override: rank mismatch"):
        signs(trip, edit=lambda script: script.replace(":[", ":[1, "))


@pytest.mark.only_on("openvino")
def test_a_context_model_is_written_and_runs(roundtrip, signs):
    assert signs(roundtrip(Recipe()).externalize().reload(Reload(run="context"))).wrote_context


@pytest.mark.parametrize("name", ["symbolic-shapes", "transformers", "pre-process", "quantize"])
def test_tool_takes_a_plain_model(roundtrip, name):
    """Where a tool refuses the inline model too, a case is only unsupported."""
    outcome = roundtrip(GEMM_AND_RELU).externalize().save(Tool(name)).assert_matches_baseline()
    assert "inline model" not in (outcome.unsupported or "")
