"""Fixtures that search: for as long as --ort-explore says, or by a state machine."""

import sys
from collections.abc import Callable

import hypothesis
import pytest
from hypothesis.stateful import RuleBasedStateMachine, run_state_machine_as_test
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from ort_roundtrip.campaign.explore import explore
from ort_roundtrip.plugin import activate
from ort_roundtrip.plugin.fixtures import Roundtrip, RoundtripFailed


@pytest.fixture
def search(request: pytest.FixtureRequest, roundtrip: Roundtrip) -> Callable[[], None]:
    """Search for as long as --ort-explore says, then fail with each new finding."""
    session = activate(request.config)
    campaign, seconds = session.campaign, session.settings.explore or 0

    def run() -> None:
        capture = request.config.pluginmanager.get_plugin("capturemanager")
        assert capture is not None
        with capture.global_and_fixture_disabled():
            columns = (BarColumn(), TextColumn("{task.description}"))
            is_silent = hasattr(request.config, "workerinput") or not sys.stdout.isatty()
            with Progress(*columns, console=Console(), transient=True, disable=is_silent) as bar:
                task = bar.add_task("", total=seconds)

                def show(elapsed: float) -> None:
                    cases, found = campaign.report.cases.total(), len(campaign.report.new_findings)
                    text = f"{elapsed:.0f} of {seconds:g} s, {cases} cases, {found} new findings"
                    bar.update(task, completed=elapsed, description=text)

                leads = explore(campaign, seconds, request.param, show)
        if leads:
            texts = [f"[{n} of {len(leads)}] {lead.text}" for n, lead in enumerate(leads, 1)]
            raise RoundtripFailed("\n\n".join(texts), [lead.row for lead in leads])

    return run


@pytest.fixture
def run_machine(
    request: pytest.FixtureRequest, roundtrip: Roundtrip
) -> Callable[[Callable[[Roundtrip], RuleBasedStateMachine]], None]:
    """Run a state machine, which is given `roundtrip`, under the run's seed."""
    seeded = hypothesis.seed(activate(request.config).seed_for(request.node))
    return lambda machine: run_state_machine_as_test(seeded(lambda: machine(roundtrip)))  # type: ignore[arg-type]
