"""Fixtures that search: for as long as --ort-explore says, or by a state machine."""

from collections.abc import Callable

import pytest
from hypothesis import settings
from hypothesis.stateful import RuleBasedStateMachine, run_state_machine_as_test

from ort_roundtrip.plugin import activate
from ort_roundtrip.plugin.examples import seeded
from ort_roundtrip.plugin.fixtures import Roundtrip, RoundtripFailed
from ort_roundtrip.search.corpus import mutants_per_pattern
from ort_roundtrip.workflows.investigation import Lead
from ort_roundtrip.workflows.mutants import check_near_misses
from ort_roundtrip.workflows.search import explore


@pytest.fixture
def search(request: pytest.FixtureRequest, roundtrip: Roundtrip) -> Callable[[], None]:
    """Search for as long as --ort-explore says, then fail with each new finding."""
    session = activate(request.config)
    run, seconds = session.run, session.settings.explore or 0

    def search_for_a_while() -> None:
        try:
            leads = explore(run, seconds, request.param, session.role.search_goes_on)
        finally:
            session.role.search_ends()
        _fail_with(leads)

    return search_for_a_while


@pytest.fixture
def near_misses(request: pytest.FixtureRequest, roundtrip: Roundtrip) -> Callable[[], None]:
    """Check mutants of one family of patterns, then fail with each new finding."""
    run = activate(request.config).run
    count = mutants_per_pattern(run.focus, settings().max_examples)
    if not (run.runtimes.runtime.provider.is_cpu or run.focus.words):
        # Only the patterns themselves: on a device, each mutant would have shaders to compile.
        count = 0
    return lambda: _fail_with(check_near_misses(run, request.param, count))


def _fail_with(leads: list[Lead]) -> None:
    if leads:
        texts = [f"[{n} of {len(leads)}] {lead.text}" for n, lead in enumerate(leads, 1)]
        raise RoundtripFailed("\n\n".join(texts))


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
