"""A test for each model under [tool.ort-roundtrip]: what `check` does, less its timings."""

from collections.abc import Callable, Iterator

import pytest

from ort_roundtrip.errors import InputError
from ort_roundtrip.plugin.fixtures import Roundtrip, RoundtripFailed
from ort_roundtrip.text import plain
from ort_roundtrip.user_models.plan import Plan
from ort_roundtrip.user_models.project import listed_plans
from ort_roundtrip.workflows.check import check_model


def assert_passes(roundtrip: Roundtrip, plan: Plan) -> None:
    said = list[str]()
    if not check_model(roundtrip._run, plan, said.append, seconds=0):
        story = "\n".join(said).rstrip()
        # pytest's summary shows only the first line.
        verdicts = [line for line in story.splitlines() if "FAILED" in line]
        raise RoundtripFailed("\n".join([*verdicts, "", story]).removeprefix("FAILED: "))


class ListedModels(pytest.File):
    def collect(self) -> Iterator[pytest.Function]:
        try:
            plans = listed_plans(self.path)
        except InputError as error:
            raise self.CollectError(plain(str(error))) from None
        for plan in plans:
            name = f"check[{plain(plan.label)}]"
            yield _Check.from_parent(self, name=name, callobj=_test_of(plan))


class _Check(pytest.Function):
    def reportinfo(self) -> tuple[str, int, str]:
        return str(self.path), 0, self.name


def _test_of(plan: Plan) -> Callable[[Roundtrip], None]:
    return lambda roundtrip: assert_passes(roundtrip, plan)
