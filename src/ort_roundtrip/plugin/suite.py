"""Hooks and fixtures that only the shipped suite needs. Its conftest.py loads them."""

import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

import hypothesis
import pytest
from hypothesis.stateful import RuleBasedStateMachine, run_state_machine_as_test
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from ort_roundtrip.campaign.explore import explore
from ort_roundtrip.locations import suite_root
from ort_roundtrip.plugin import activate
from ort_roundtrip.plugin.fixtures import Roundtrip, RoundtripFailed
from ort_roundtrip.values.files import read_case
from ort_roundtrip.values.models import ModelFile

# Not a default -m in the configuration, which any other -m would replace.
_OPT_IN_MARKERS = {"large", "planted"}
_UNSTEADY_TRIES = 20


def pytest_configure(config: pytest.Config) -> None:
    if not (config.option.help or config.option.version):
        activate(config)


def pytest_sessionstart(session: pytest.Session) -> None:
    """Away from the suite, name its tests from its own root, not by a chain of `../`."""
    config = session.config
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter and not config.invocation_params.dir.is_relative_to(config.rootpath):
        reporter.startpath = config.rootpath
        config.cwd_relative_nodeid = lambda nodeid: nodeid  # type: ignore[method-assign]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    session = activate(metafunc.config)
    own = [Path(path) for path in session.settings.models]
    pinned = sorted((suite_root() / "fixtures" / "cases").glob("*.json"))
    pinned += [
        e.pinned_case for e in session.campaign.rig.ledger.entries if e.pinned_case.is_file()
    ]
    for name, paths in (
        ("model_file", [*sorted((suite_root() / "models").glob("*.onnxtxt")), *own]),
        ("own_model", own),
    ):
        if name in metafunc.fixturenames:
            files = [ModelFile(str(path)) for path in paths]
            metafunc.parametrize(name, files, ids=[path.name for path in paths])
    if "pinned_case" in metafunc.fixturenames:
        by_id = {path.stem: path for path in pinned}
        metafunc.parametrize("pinned_case", by_id.values(), ids=list(by_id))
    if "search" in metafunc.fixturenames:
        streams = range(int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")))
        metafunc.parametrize("search", streams, indirect=True)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """A search takes the place of the gate, but for the checks of the user's own models."""
    settings = activate(config).settings

    def is_wanted(item: pytest.Item) -> bool:
        fixtures = getattr(item, "fixturenames", ())
        if "own_model" in fixtures and not settings.models:
            return False
        if not settings.explore:
            return "search" not in fixtures
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        is_own = any(isinstance(p, ModelFile) and p.path in settings.models for p in parameters)
        return "search" in fixtures or (is_own and "stopwatch" not in fixtures)

    items[:] = filter(is_wanted, items)
    _deselect_opt_in(config, items)


def _deselect_opt_in(config: pytest.Config, items: list[pytest.Item]) -> None:
    unnamed = _OPT_IN_MARKERS - set(re.findall(r"\w+", config.option.markexpr))
    if left_out := [item for item in items if any(map(item.get_closest_marker, unnamed))]:
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if item not in left_out]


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
            raise RoundtripFailed("\n\n".join(texts))

    return run


@pytest.fixture
def run_machine(
    request: pytest.FixtureRequest, roundtrip: Roundtrip
) -> Callable[[Callable[[Roundtrip], RuleBasedStateMachine]], None]:
    """Run a state machine, which is given `roundtrip`, under the run's seed."""
    seeded = hypothesis.seed(activate(request.config).seed_for(request.node))
    return lambda machine: run_state_machine_as_test(seeded(lambda: machine(roundtrip)))  # type: ignore[arg-type]


@pytest.fixture
def assert_as_ledger_says(
    request: pytest.FixtureRequest, roundtrip: Roundtrip
) -> Callable[[Path], None]:
    """A pinned case must show its bug on each release known to have it, and nothing new."""
    campaign = activate(request.config).campaign
    runtime = campaign.rig.runtime

    def check(path: Path) -> None:
        case, entry = read_case(path), campaign.rig.ledger.get(path.stem)
        if entry and not entry.covers(runtime.version, runtime.provider.name):
            entry = None
        # A case with no entry gets every try too, in case its entry was an unsteady one.
        is_steady = (listed := campaign.rig.ledger.get(path.stem)) and not listed.is_unsteady
        for _ in range(1 if is_steady else _UNSTEADY_TRIES):
            outcome = roundtrip._check(case, "pinned")
            if outcome.status != "passed":
                break
        if entry is None:
            return
        if outcome.finding and outcome.finding.known == entry.id:
            pytest.xfail(entry.title)
        if outcome.unsupported == entry.title:
            return
        if entry.is_unsteady:
            pytest.skip("a memory error, which did not show this time")
        if runtime.is_known_release and campaign.rig.baseline is runtime:
            seen = outcome.finding.known if outcome.finding else outcome.unsupported or "no fault"
            raise RoundtripFailed(
                f"The ledger says that {runtime} has {entry.id}, but its pinned case gave: "
                f"{seen}. Either the entry's releases are wrong, or the suite has gone blind to it."
            )
        if outcome.status == "passed":
            campaign.report.fixed_here.append(entry.id)

    return check
