"""The gate and the search draw through one Hypothesis backend."""

import sys
from random import Random

import pytest
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st
from hypothesis.database import InMemoryExampleDatabase

from ort_roundtrip import Block, Recipe, cases, models
from ort_roundtrip.generate.features import features_of
from ort_roundtrip.search.backend import Drawn, Guide
from ort_roundtrip.search.draw import draw_case

GATE = settings.get_profile("gate")


def drawn(strategy, number=1, **changes):
    examples = []

    @seed(number)
    @settings(GATE, **changes)
    @given(strategy)
    def collect(example):
        examples.append(example)

    collect()
    return examples


@pytest.mark.parametrize("number", [1, 2, 3])
def test_gate_spends_no_example_on_a_model_that_it_has_had(number):
    assert len({case.model for case in drawn(cases(), number)}) == 60


def test_gate_leans_to_pairs_that_the_test_has_not_met():
    def two_digits(pick):
        return tuple(pick([f"{name}={n}" for n in range(10)], range(10)) for name in "ab")

    # Even draws meet 63 of the 100 pairs, give or take 3.
    assert len(set(drawn(Drawn(two_digits), max_examples=100))) > 80


def test_seed_decides_the_examples():
    assert drawn(cases(), 1) == drawn(cases(), 1) != drawn(cases(), 2)


def test_other_strategies_work_beside_ours():
    mixed = st.tuples(st.uuids(), st.floats(), st.integers(), st.lists(st.binary()), models())
    for column in zip(*drawn(mixed), strict=True):
        assert len(set(map(repr, column))) > 20


def test_hypothesis_shrinks_stores_and_replays_what_the_backend_drew():
    seen = []

    @settings(GATE, database=InMemoryExampleDatabase(), phases=list(Phase)[:-1], max_examples=500)
    @given(models(blocks=["matmul"]))
    def has_no_constant(model):
        seen.append(model)
        assert model.blocks[0].holder != "constant"

    with pytest.raises(AssertionError):
        has_no_constant()
    assert seen[-1] == Recipe((Block(holder="constant"),))
    seen.clear()
    with pytest.raises(AssertionError):
        has_no_constant()
    assert seen[0] == Recipe((Block(holder="constant"),))


def test_examples_do_not_depend_on_the_constants_of_loaded_modules(monkeypatch, tmp_path):
    """Hypothesis's own backend draws some integers from those."""

    def wide(pick):
        return [pick(None, range(2**30)) for _ in range(50)]

    before = drawn(Drawn(wide))
    (tmp_path / "numbers_of_ours.py").write_text(f"NUMBERS = {[*range(70_001, 70_101)]}")
    monkeypatch.syspath_prepend(tmp_path)
    __import__("numbers_of_ours")
    assert drawn(Drawn(wide)) == before


@pytest.mark.parametrize(
    "change",
    ["del providers.AVAILABLE_PROVIDERS", "del hypothesis.Phase"],
)
def test_entry_point_survives_a_hypothesis_that_has_changed(shell, change):
    script = f"""
import hypothesis, hypothesis.internal.conjecture.providers as providers
from importlib.metadata import entry_points
{change}
entry_points(group="hypothesis")["ort-roundtrip"].load()
"""
    ran = shell.run(sys.executable, "-c", script, env={"HYPOTHESIS_NO_PLUGINS": 1})
    assert ran.code == 0, ran.output


def test_search_never_draws_what_is_excluded():
    def meets_save(guide):
        random = Random(1)
        return any("step=save" in features_of(draw_case(guide.begin(random))) for _ in range(50))

    assert meets_save(Guide())
    assert not meets_save(Guide(excluded={"step=save"}))
