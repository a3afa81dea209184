"""Fixtures that go through many cases: searches, state machines and the cost sweep."""

from collections.abc import Callable

import pytest
from hypothesis import settings
from hypothesis.stateful import RuleBasedStateMachine, run_state_machine_as_test

from ort_roundtrip.plugin import activate
from ort_roundtrip.plugin.examples import seeded
from ort_roundtrip.plugin.fixtures import Roundtrip, fail_with
from ort_roundtrip.search.costs.sweep import sweep_runtimes, sweep_steps
from ort_roundtrip.search.explore import explore
from ort_roundtrip.search.focus import focus_of_run, mutants_per_pattern
from ort_roundtrip.search.mutants import check_near_misses
from ort_roundtrip.search.operators import check_operators, forms_in_focus
from ort_roundtrip.triage.findings import Filed
from ort_roundtrip.triage.ledger import Entry
from ort_roundtrip.triage.run import Run
from ort_roundtrip.values.files import read_case


@pytest.fixture
def search(request: pytest.FixtureRequest, roundtrip: Roundtrip) -> Callable[[], None]:
    """Search for as long as --ort-explore says, then fail with each new finding."""
    session = activate(request.config)
    run, seconds = session.run, session.settings.explore or 0

    def search_for_a_while() -> None:
        try:
            groups = explore(run, seconds, request.param, session.role.search_goes_on)
        finally:
            session.role.search_ends()
        fail_with(group.filed for group in groups)

    return search_for_a_while


@pytest.fixture
def near_misses(request: pytest.FixtureRequest, roundtrip: Roundtrip) -> Callable[[], None]:
    """Check mutants of one family of patterns, then fail with each new finding."""
    run = activate(request.config).run
    count = mutants_per_pattern(focus_of_run(run), settings().max_examples)
    if not (run.runtimes.runtime.provider.is_cpu or focus_of_run(run).words):
        # Only the patterns themselves: on a device, each mutant would have shaders to compile.
        count = 0
    return lambda: fail_with(each.filed for each in check_near_misses(run, request.param, count))


@pytest.fixture
def single_operators(request: pytest.FixtureRequest, roundtrip: Roundtrip) -> Callable[[], None]:
    """Check the operators of one table, then fail with each new finding."""
    run, examples = activate(request.config).run, settings().max_examples
    forms = forms_in_focus(run, request.param)
    return lambda: fail_with(each.filed for each in check_operators(run, forms, examples))


@pytest.fixture
def run_machine(
    request: pytest.FixtureRequest, roundtrip: Roundtrip
) -> Callable[[Callable[[Roundtrip], RuleBasedStateMachine]], None]:
    """Run a state machine, which is given `roundtrip`, under the run's seed."""
    seed = activate(request.config).seed_for(request.node)

    def run(machine: Callable[[Roundtrip], RuleBasedStateMachine]) -> None:
        def start() -> RuleBasedStateMachine:
            return machine(roundtrip)

        with seeded(start, seed, request.config):
            run_state_machine_as_test(start)  # type: ignore[arg-type]

    return run


class CostChecks:
    def __init__(self, run: Run) -> None:
        self._run = run

    def assert_none_grows_in_a_step(self) -> None:
        self._assert_clean(sweep_steps)

    def assert_none_grows_from_the_baseline(self) -> None:
        self._assert_clean(sweep_runtimes)

    def _assert_clean(self, sweep: Callable[[Run], list[Filed]]) -> None:
        before = self._run.report.cases.total()
        fail_with(sweep(self._run))
        if self._run.report.cases.total() == before:
            pytest.skip("no workload is in focus")

    def assert_as_ledger_says(self, entry: Entry) -> None:
        """A known cost may be absent, since costs depend on the CPU, but it may not be worse."""
        run, case = self._run, read_case(entry.pinned_case)
        with run.remeasured(case, None, entry.pinned_cost, is_sweep=True) as verdict:
            finding = verdict.outcome.finding
            run.count(case, verdict.outcome, "pinned")
            if finding and finding.fails:
                fail_with([run.findings.file(finding, "pinned", entry.id, verdict.failed)])
        if not finding:
            pytest.skip(
                verdict.outcome.unsupported or f"not seen on {run.runtimes.runtime.processor}"
            )


@pytest.fixture
def costs(pytestconfig: pytest.Config, roundtrip: Roundtrip) -> CostChecks:
    return CostChecks(activate(pytestconfig).run)
