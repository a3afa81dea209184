"""Fixtures for the cost sweep, and for the ledger's pinned costs."""

from collections.abc import Callable

import pytest

from ort_roundtrip.plugin import activate
from ort_roundtrip.plugin.fixtures import Roundtrip, RoundtripFailed
from ort_roundtrip.triage.known_costs import KnownCost
from ort_roundtrip.workflows.cost_ledger import check_pinned
from ort_roundtrip.workflows.cost_sweep import sweep_runtimes, sweep_steps
from ort_roundtrip.workflows.run import Run


class Costs:
    def __init__(self, run: Run) -> None:
        self._run = run

    def assert_none_grows_in_a_step(self) -> None:
        self._assert_clean(sweep_steps)

    def assert_none_grows_from_the_baseline(self) -> None:
        self._assert_clean(sweep_runtimes)

    def _assert_clean(self, sweep: Callable[[Run], list[str]]) -> None:
        before = self._run.report.cases.total()
        stories = list(dict.fromkeys(sweep(self._run)))
        if stories:
            texts = (f"[{n} of {len(stories)}] {text}" for n, text in enumerate(stories, 1))
            raise RoundtripFailed("\n\n".join(texts))
        if self._run.report.cases.total() == before:
            pytest.skip("no workload is in focus")

    def assert_as_ledger_says(self, entry: KnownCost) -> None:
        """It may be absent, since costs hang on the processor, but it may not be worse."""
        outcome, story = check_pinned(self._run, entry)
        if story:
            raise RoundtripFailed(story)
        if outcome.finding:
            pytest.xfail(entry.table.title)
        pytest.skip(outcome.unsupported or f"not seen on {self._run.runtimes.runtime.processor}")


@pytest.fixture
def costs(pytestconfig: pytest.Config, roundtrip: Roundtrip) -> Costs:
    return Costs(activate(pytestconfig).run)
