"""Each --ort-model gets what `ort-roundtrip check` does, less its timings and costs."""

from collections.abc import Callable

import pytest

from ort_roundtrip.plugin.fixtures import Roundtrip
from ort_roundtrip.plugin.listed import assert_passes
from ort_roundtrip.values.models import ModelFile
from ort_roundtrip.workflows.plan import COSTS, Plan


@pytest.fixture
def assert_passes_check(roundtrip: Roundtrip) -> Callable[[ModelFile], None]:
    return lambda model: assert_passes(roundtrip, Plan(model, skipped=frozenset([COSTS])))
