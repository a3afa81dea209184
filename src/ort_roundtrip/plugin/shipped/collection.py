"""Which of the suite's tests run, on what, and under which names."""

import re
from itertools import filterfalse
from pathlib import Path
from typing import Any

import pytest
from xdist.scheduler import LoadGroupScheduling

from ort_roundtrip.generate.operators.draw import tables
from ort_roundtrip.locations import suite_root
from ort_roundtrip.plugin import activate
from ort_roundtrip.runtime.providers import provider_named
from ort_roundtrip.search.backend import Guide
from ort_roundtrip.search.focus import corpus, families, focus_of_run
from ort_roundtrip.search.operators import forms_in_focus
from ort_roundtrip.strategies import draw_for
from ort_roundtrip.triage.ledger import shipped_entries
from ort_roundtrip.values.models import ModelFile

# Not a default -m in the configuration, which any other -m would replace.
_OPT_IN_MARKERS = {"large", "planted"}


def pytest_configure(config: pytest.Config) -> None:
    if not (config.option.help or config.option.version):
        activate(config)


def pytest_sessionstart(session: pytest.Session) -> None:
    """Away from the suite, name its tests from its own root, not by a chain of `../`."""
    config = session.config
    Guide.focus = focus_of_run(activate(config).run)
    draw_for(activate(config).run.runtimes.runtime.provider)
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter and not config.invocation_params.dir.is_relative_to(config.rootpath):
        reporter.startpath = config.rootpath
        config.cwd_relative_nodeid = lambda nodeid: nodeid  # type: ignore[method-assign]


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    session, wanted = activate(metafunc.config), metafunc.fixturenames
    own = [(Path(path).name, ModelFile(path)) for path in session.settings.models]

    def offer(fixture: str, choices: list[tuple[str, object]]) -> None:
        metafunc.parametrize(fixture, [c for _, c in choices], ids=[name for name, _ in choices])

    if "model_file" in wanted:
        shipped = sorted((suite_root() / "models").glob("*.onnxtxt"))
        offer("model_file", [*((path.name, ModelFile(str(path))) for path in shipped), *own])
    if "own_model" in wanted:
        offer("own_model", [*own])
    if "near_misses" in wanted:
        groups = families(focus_of_run(session.run))
        metafunc.parametrize("near_misses", groups.values(), ids=groups, indirect=True)
    if "single_operators" in wanted:
        chosen_tables = [name for name in tables() if forms_in_focus(session.run, name)]
        metafunc.parametrize("single_operators", chosen_tables, indirect=True)
    if "pattern_case" in wanted:
        chosen = corpus(
            focus_of_run(session.run), session.settings.seed, session.run.runtimes.runtime.version
        )
        offer("pattern_case", [*chosen.items()])
    if "pinned_case" in wanted:
        paths = sorted((suite_root() / "fixtures" / "cases").glob("*.json"))
        paths += [entry.pinned_case for entry in session.run.ledger.entries if entry.kind != "cost"]
        present = (session.run.runtimes.runtime.provider.name, provider_named("cpu").name)
        foreign = {entry.id for entry in shipped_entries() if entry.provider not in present}
        paths = [path for path in paths if path.is_file() and path.stem not in foreign]
        offer("pinned_case", [*{path.stem: path for path in paths}.items()])
    if "pinned_cost" in wanted:
        offer(
            "pinned_cost",
            [(cost.id, cost) for cost in session.run.ledger.pinned_costs(session.run.runtimes)],
        )
    if "search" in wanted:
        streams = range(getattr(metafunc.config, "workerinput", {}).get("workercount", 1))
        metafunc.parametrize("search", streams, indirect=True)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """A search takes the place of the gate, but for the checks of the user's own models."""
    run = activate(config).run
    settings, provider = run.settings, run.runtimes.runtime.provider
    unnamed = _OPT_IN_MARKERS - set(re.findall(r"\w+", config.option.markexpr))

    def is_wanted(item: pytest.Item) -> bool:
        fixtures = getattr(item, "fixturenames", ())
        if any(map(item.get_closest_marker, unnamed)):
            return False
        if item.get_closest_marker("on_a_device") and not provider.is_held_to_cpu:
            return False
        if "own_model" in fixtures and not settings.models:
            return False
        if "pinned_cost" in fixtures and not run.ledger.pinned_costs(run.runtimes):
            return False
        if item.get_closest_marker("needs_baseline") and not settings.baseline:
            return False
        if {"near_misses", "pattern_case"} & {*fixtures} and not Guide.focus.patterns:
            return False
        if "single_operators" in fixtures and not any(forms_in_focus(run, t) for t in tables()):
            return False
        if not settings.explore:
            return "search" not in fixtures
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        is_own = any(isinstance(p, ModelFile) and p.path in settings.models for p in parameters)
        return "search" in fixtures or (is_own and "stopwatch" not in fixtures)

    config.hook.pytest_deselected(items=list(filterfalse(is_wanted, items)))
    items[:] = filter(is_wanted, items)
    items.sort(key=lambda item: "search" not in getattr(item, "fixturenames", ()))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config: pytest.Config, log: Any) -> LoadGroupScheduling | None:
    """Deal the first tests out singly, so that each worker gets one search."""
    return LoadGroupScheduling(config, log) if activate(config).settings.explore else None
