"""Fixtures for the timed models, for the sizes that a file takes, and for `check`."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import pytest

from ort_roundtrip.plugin import activate
from ort_roundtrip.plugin.fixtures import Roundtrip
from ort_roundtrip.plugin.listed import assert_passes
from ort_roundtrip.search import timeable
from ort_roundtrip.user_models.model_case import sizes_taken
from ort_roundtrip.user_models.plan import COSTS, Plan
from ort_roundtrip.values.arrays import Sizes
from ort_roundtrip.values.case import Model
from ort_roundtrip.values.models import ModelFile

# Batch, sequence and cache.
_TO_RUN: tuple[Sizes, ...] = ((2, 16, 7), (1, 5, 3))
_TO_TIME = (1, 16)


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "timed_model" not in metafunc.fixturenames:
        return
    run, timed = activate(metafunc.config).run, timeable.ON_A_DEVICE
    if run.runtimes.runtime.provider.is_cpu:
        is_of_runtimes = metafunc.definition.get_closest_marker("needs_baseline")
        whole = timeable.ACROSS_RUNTIMES if is_of_runtimes else timeable.ACROSS_STEPS
        timed = {f"architectures/{name}": each for name, each in whole.items()}
    own = (pytest.param(ModelFile(p), None, id=Path(p).name) for p in run.settings.models)
    generated = (pytest.param(*each, id=name) for name, each in timed.items())
    metafunc.parametrize(("timed_model", "timed_sizes"), [*generated, *own])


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
def sizes(
    timed_model: Model, timed_sizes: Sizes | None, sizes_for: Callable[..., tuple[Sizes, ...]]
) -> Sizes:
    """The sizes at which `timed_model` is timed."""
    return timed_sizes or sizes_for(timed_model, (_TO_TIME,))[0]


@pytest.fixture
def assert_passes_check(roundtrip: Roundtrip) -> Callable[[ModelFile], None]:
    return lambda model: assert_passes(roundtrip, Plan(model, skipped=frozenset([COSTS])))
