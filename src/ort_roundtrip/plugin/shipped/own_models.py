"""Each --ort-model gets what `ort-roundtrip check` does, less its timings."""

from collections.abc import Callable

import pytest

from ort_roundtrip.plugin import activate
from ort_roundtrip.plugin.fixtures import Roundtrip, RoundtripFailed
from ort_roundtrip.values.models import ModelFile
from ort_roundtrip.workflows.check import check_model


@pytest.fixture
def assert_passes_check(
    pytestconfig: pytest.Config, roundtrip: Roundtrip
) -> Callable[[ModelFile], None]:
    """A known bug is an expected failure, as in the rest of the suite."""
    run = activate(pytestconfig).run

    def check(model: ModelFile) -> None:
        said: list[str] = []
        before = run.report.cases.copy()
        has_passed = check_model(run, model, said.append, seconds=0)
        endings, story = run.report.cases - before, "\n".join(said).rstrip()
        if endings["known"] and not endings["failed"]:
            pytest.xfail(story)
        if not has_passed:
            raise RoundtripFailed(story)

    return check
