"""Hold the ledger to what each of its pinned cases shows."""

from collections.abc import Callable
from pathlib import Path

import pytest

from ort_roundtrip.plugin import activate
from ort_roundtrip.plugin.fixtures import Roundtrip, RoundtripFailed
from ort_roundtrip.values.files import read_case

_UNSTEADY_TRIES = 20


@pytest.fixture
def assert_as_ledger_says(
    request: pytest.FixtureRequest, roundtrip: Roundtrip
) -> Callable[[Path], None]:
    """A pinned case must show its bug on each release known to have it, and nothing new."""
    run = activate(request.config).run
    runtime = run.runtimes.runtime

    def check(path: Path) -> None:
        case, entry = read_case(path), run.runtimes.ledger.get(path.stem)
        if entry and not entry.covers(runtime.version, runtime.provider.name):
            entry = None
        # A case with no entry gets every try too, in case its entry was an unsteady one.
        is_steady = (listed := run.runtimes.ledger.get(path.stem)) and not listed.is_unsteady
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
        if not (runtime.is_on_the_ledgers_platform or entry.system):
            pytest.skip(f"not seen on {runtime.system}: {outcome.unsupported or 'no fault'}")
        if runtime.is_known_release and run.runtimes.baseline is runtime:
            seen = outcome.finding.known if outcome.finding else outcome.unsupported or "no fault"
            raise RoundtripFailed(
                f"The ledger says that {runtime} has {entry.id}, but its pinned case gave: "
                f"{seen}. Either the entry's releases are wrong, or the suite has gone blind to it."
            )
        if outcome.status == "passed":
            run.report.fixed_here.append(entry.id)

    return check
