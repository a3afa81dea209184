"""Fixtures and a marker for the tests that look at more than a round trip's outputs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pytest
from packaging.specifiers import SpecifierSet

from ort_roundtrip.engine.opening import CLOSE
from ort_roundtrip.engine.record import Record
from ort_roundtrip.engine.recorder import ask
from ort_roundtrip.engine.sessions import session_script
from ort_roundtrip.plugin import activate
from ort_roundtrip.plugin.fixtures import Roundtrip, Trip
from ort_roundtrip.runtime.catalog import kernels_of
from ort_roundtrip.runtime.providers import provider_named
from ort_roundtrip.storage.tensors import byte_size, is_external, prepacked_spans
from ort_roundtrip.storage.walk import held_tensors
from ort_roundtrip.values.steps import Reload

_LOGGED = """\
exec(opening)
for feed in feeds:
    run(session, feed)
"""
# `opening` holds a reload's own lines. They leave the caller's weights in `files` or `arrays`.
_SIGNS = """\
def threads():
    return set(os.listdir('/proc/self/task')) if os.path.exists('/proc/self/task') else None

idle, files, arrays, context = threads(), [], {}, ''
exec(opening)
started = idle and len(threads() - idle)
before = {name: value.copy() for name, value in run(session, feeds[0]).items()}
for buffer in (*files, *arrays.values()):
    buffer[...] = 0
is_moved = any((before[name] != value).any() for name, value in run(session, feeds[0]).items())
result = started, is_moved, os.path.exists(context)
"""


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "only_on(*providers, built_into=None): skip on other providers, or releases"
    )
    config.addinivalue_line("markers", "on_cpu_or_with_baseline: another provider needs a baseline")
    config.addinivalue_line("markers", "on_a_device: needs a provider with memory of its own")


def pytest_runtest_setup(item: pytest.Item) -> None:
    is_timed = "timed_model" in getattr(item, "fixturenames", ())
    if is_timed and activate(item.config).run.runtimes.runtime.is_on_a_software_driver:
        pytest.skip("this would time the software driver, and not the provider")
    if marker := item.get_closest_marker("only_on"):
        runtime = activate(item.config).run.runtimes.runtime
        if runtime.provider.name not in (provider_named(name).name for name in marker.args):
            pytest.skip(f"needs --ort-provider={' or '.join(marker.args)}")
        # A plugin has a code base and versions of its own.
        if (releases := marker.kwargs.get("built_into")) and (
            runtime.provider.is_plugin or runtime.version.base_version not in SpecifierSet(releases)
        ):
            pytest.skip(f"needs a build of ORT {releases} that has {marker.args[0]} built in")
    _skip_if_old_faults_are_unlisted(item)


def _skip_if_old_faults_are_unlisted(item: pytest.Item) -> None:
    if item.get_closest_marker("on_cpu_or_with_baseline"):
        runtimes = activate(item.config).run.runtimes
        if not runtimes.are_two and not runtimes.runtime.provider.is_cpu:
            pytest.skip("needs --ort-baseline: only the CPU provider's faults here are listed")
    if "single_operators" in getattr(item, "fixturenames", ()):
        runtimes = activate(item.config).run.runtimes
        if not runtimes.are_two and not kernels_of(runtimes.runtime):
            pytest.skip("needs --ort-baseline: this build lists no kernels, so it gets other cases")


@contextmanager
def _finished(config: pytest.Config, route: Trip) -> Iterator[Record]:
    """The round trip of a route that matches its baseline, while its files still exist."""
    outcome = route.assert_matches_baseline()
    if outcome.finding:
        pytest.xfail(f"known bug {outcome.finding.known}")
    if outcome.unsupported:
        pytest.skip(f"unsupported: {outcome.unsupported}")
    with activate(config).run.triage.verdict(route._complete_case()) as verdict:
        yield verdict.record


@dataclass(frozen=True)
class SavedWeights:
    """The size in bytes of each weight, smallest first."""

    inline: list[int]
    external: list[int]
    prepacked: list[int]


@pytest.fixture
def saved_weights(
    pytestconfig: pytest.Config, roundtrip: Roundtrip
) -> Callable[[Trip], SavedWeights]:
    """Assert that a route matches its baseline, and say where it left the weights."""

    def weights(route: Trip) -> SavedWeights:
        with _finished(pytestconfig, route) as record:
            tensors = sorted(
                (held.tensor for held in held_tensors(record.stage.model)), key=byte_size
            )
        return SavedWeights(
            inline=[byte_size(tensor) for tensor in tensors if not is_external(tensor)],
            external=[byte_size(tensor) for tensor in tensors if is_external(tensor)],
            prepacked=[byte_size(tensor) for tensor in tensors if prepacked_spans(tensor)],
        )

    return weights


@pytest.fixture
def session_log(pytestconfig: pytest.Config, roundtrip: Roundtrip) -> Callable[[Trip], str]:
    """Assert that a route matches its baseline, and give ORT's INFO log of its last reload."""

    def log(route: Trip) -> str:
        with _finished(pytestconfig, route) as record:
            last = record.case.steps[-1]
            assert isinstance(last, Reload)
            opening = session_script(
                record, record.stage, last.load, ["options.log_severity_level = 1"]
            )
            ask(record, _LOGGED, opening="\n".join(opening))
            return record.runtime.worker.log()

    return log


@dataclass(frozen=True)
class NodesRun:
    on_the_device: int
    on_the_cpu: int


@pytest.fixture
def nodes_run(pytestconfig: pytest.Config, roundtrip: Roundtrip) -> Callable[[Trip], NodesRun]:
    """Assert that a route matches its baseline, and count the nodes that its last reload ran."""

    def count(route: Trip) -> NodesRun:
        with _finished(pytestconfig, route) as record:
            ran_on = record.last.ran_on or {}
        ours = ran_on[record.runtime.provider.name]
        return NodesRun(ours, sum(ran_on.values()) - ours)

    return count


@dataclass(frozen=True)
class Signs:
    """What shows from outside that a reload took its route."""

    # At the level INFO.
    log: str
    # None where the system does not list them.
    threads_started: int | None
    # Its outputs change when the caller overwrites the weights that it handed over.
    reads_callers_memory: bool
    wrote_context: bool


@pytest.fixture
def signs(pytestconfig: pytest.Config, roundtrip: Roundtrip) -> Callable[..., Signs]:
    """Assert that a route matches its baseline, and watch its last reload run once more.

    `edit` may change that reload's script first.
    """

    def watch(route: Trip, edit: Callable[[str], str] = str) -> Signs:
        with _finished(pytestconfig, route) as record:
            opening = "\n".join(line for line in record.last.lines if line != CLOSE)
            seen = ask(record, _SIGNS + CLOSE, opening=edit(opening))
            return Signs(record.runtime.worker.log(), *seen)

    return watch
