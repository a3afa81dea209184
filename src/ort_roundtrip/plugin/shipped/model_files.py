"""Fixtures for model files: the sizes that each takes, and `check` for each --ort-model."""

from collections.abc import Callable
from functools import cache

import pytest

from ort_roundtrip.plugin import activate
from ort_roundtrip.plugin.fixtures import Roundtrip
from ort_roundtrip.plugin.listed import assert_passes
from ort_roundtrip.user_models.model_case import sizes_taken
from ort_roundtrip.user_models.plan import COSTS, Plan
from ort_roundtrip.values.arrays import Sizes
from ort_roundtrip.values.models import ModelFile, Recipe

# Batch, sequence and cache.
_TO_RUN: tuple[Sizes, ...] = ((2, 16, 7), (1, 5, 3))
# Enough rows for a generated model's run to be arithmetic. A real model's is at any size.
_TO_TIME_GENERATED, _TO_TIME_OWN = (64,), (1, 16)


@pytest.fixture(scope="session")
def sizes_for(pytestconfig: pytest.Config) -> Callable[..., tuple[Sizes, ...]]:
    """`sizes_for(model)` is one or more sets of sizes that the model runs on."""
    run = activate(pytestconfig).run

    @cache
    def choose(model: ModelFile, wanted: tuple[Sizes, ...] = _TO_RUN) -> tuple[Sizes, ...]:
        if model.path not in run.settings.models:
            return wanted
        return sizes_taken(model, run.triage, run.settings.seed, wanted)

    return choose


@pytest.fixture
def sizes(timed_model: Recipe | ModelFile, sizes_for: Callable[..., tuple[Sizes, ...]]) -> Sizes:
    """The sizes at which `timed_model` is timed."""
    if isinstance(timed_model, Recipe):
        return _TO_TIME_GENERATED
    return sizes_for(timed_model, (_TO_TIME_OWN,))[0]


@pytest.fixture
def assert_passes_check(roundtrip: Roundtrip) -> Callable[[ModelFile], None]:
    return lambda model: assert_passes(roundtrip, Plan(model, skipped=frozenset([COSTS])))
