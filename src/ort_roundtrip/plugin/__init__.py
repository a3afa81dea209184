"""The pytest plugin: options and fixtures.

pytest loads this in every project, so it imports the rest only for a run that uses it.
"""

import re
from codecs import BOM_UTF8
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import pytest

from ort_roundtrip.settings import XDIST_KEY, add_options, any_given

if TYPE_CHECKING:
    from ort_roundtrip.plugin.fixtures import Roundtrip
    from ort_roundtrip.plugin.roles import Reporter
    from ort_roundtrip.plugin.session import Session
    from ort_roundtrip.plugin.stopwatch import Stopwatch

_SESSION = "ort-roundtrip-session"
_OUR_TABLE = re.compile(rb"""^\s*\[+\s*tool\.["']?ort[-_]roundtrip["']?\s*[].]""", re.MULTILINE)


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser.getgroup("ort-roundtrip", "ONNX Runtime round trips").addoption)


def pytest_configure(config: pytest.Config) -> None:
    if any_given(config.option):
        activate(config)
    project = config.rootpath / "pyproject.toml"
    if config.args_source is config.ArgsSource.TESTPATHS and _lists_models(project):
        config.args.append(str(project))


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if not _lists_models(file_path):
        return None
    from ort_roundtrip.plugin.listed import ListedModels

    return ListedModels.from_parent(parent, path=file_path)


def _lists_models(path: Path) -> bool:
    is_project = path.name == "pyproject.toml" and path.is_file()
    return is_project and bool(_OUR_TABLE.search(path.read_bytes().removeprefix(BOM_UTF8)))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if any("roundtrip" in getattr(item, "fixturenames", ()) and _is_ours(item) for item in items):
        activate(config)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    # xdist's controller collects nothing, so it may learn only now that the run was one of ours.
    if messages := getattr(node, "workeroutput", {}).pop(XDIST_KEY, None):
        cast("Reporter", activate(node.config).role).receive_at_once(messages)


def _is_ours(item: pytest.Item) -> bool:
    """Another project may have a fixture of its own called `roundtrip`."""
    definitions = item._fixtureinfo.name2fixturedefs.get("roundtrip", ())  # type: ignore[attr-defined]
    return any(definition.func.__module__ == __name__ for definition in definitions[-1:])


def activate(config: pytest.Config) -> "Session":
    """Make this pytest run one of ours, with a header, a summary and a report."""
    from ort_roundtrip.plugin.session import Session

    session: Session | None = config.pluginmanager.get_plugin(_SESSION)
    if session is None:
        session = Session(config)
        config.pluginmanager.register(session, _SESSION)
    return session


@pytest.fixture(scope="session")
def roundtrip(pytestconfig: pytest.Config) -> "Roundtrip":
    """Start a round trip: `roundtrip(model).externalize().reload().assert_matches_baseline()`."""
    return activate(pytestconfig).roundtrip


@pytest.fixture
def stopwatch(request: pytest.FixtureRequest, roundtrip: "Roundtrip") -> "Stopwatch":
    """Time a round trip against its baseline: `stopwatch.assert_no_slower(trip, "run")`."""
    from ort_roundtrip.plugin.stopwatch import Stopwatch

    return Stopwatch(request, activate(request.config))
