"""Hold the ledger to what each of its pinned cases shows."""

from collections.abc import Callable
from pathlib import Path

import pytest

from ort_roundtrip.generate.as_written import firing_case
from ort_roundtrip.generate.patterns import patterns
from ort_roundtrip.plugin import activate
from ort_roundtrip.plugin.fixtures import Roundtrip, RoundtripFailed
from ort_roundtrip.runtime.worker import LACKING
from ort_roundtrip.triage.ledger import Entry, read_pinned
from ort_roundtrip.triage.verdict import NO_EVIDENCE
from ort_roundtrip.values.models import Mutant
from ort_roundtrip.values.outcome import Outcome

_UNSTEADY_TRIES = 20


@pytest.fixture
def assert_as_ledger_says(
    request: pytest.FixtureRequest, roundtrip: Roundtrip
) -> Callable[[Path], None]:
    """A pinned case must show its bug on each release known to have it, and nothing new."""
    run = activate(request.config).run
    runtimes, runtime = run.runtimes, run.runtimes.runtime

    def check(path: Path) -> None:
        case, listed = read_pinned(path), run.ledger.get(path.stem)
        entry = listed if listed and listed.covers(runtime.version, runtime.provider.name) else None
        is_ours = not listed or listed.provider == runtime.provider.name
        if isinstance(case.model, Mutant) and not is_ours:
            pytest.skip("a mutant that pins a fault of another provider's optimizer or kernels")
        # A case with no entry gets every try too, in case its entry was an unsteady one.
        is_steady = listed and not listed.is_unsteady
        for _ in range(1 if is_steady else _UNSTEADY_TRIES):
            outcome = roundtrip._check(case, "pinned")
            if outcome.status != "passed":
                break
        if entry is None:
            # On another provider, the node at fault may only have run elsewhere.
            was_there = listed and is_ours and is_steady and listed.is_in(runtimes.baseline)
            if listed and was_there and not listed.is_limit and is_fixed(listed, outcome):
                run.report.note_fixed(listed.id)
            return
        if any(each and each.known == entry.id for each in (outcome.finding, *outcome.also)):
            pytest.xfail(entry.title)
        if entry.title in (outcome.unsupported, *outcome.unjudged):
            return
        if outcome.unsupported in (*LACKING.values(), NO_EVIDENCE):
            pytest.skip(f"unsupported: {outcome.unsupported}")
        if entry.is_unsteady:
            pytest.skip("a memory error, which did not show this time")
        if entry.is_of_some_processors:
            pytest.skip("a fault of some processors' kernels, which did not show on this one")
        if not (runtime.is_on_the_ledgers_platform or entry.system):
            pytest.skip(f"not seen on {runtime.system}: {outcome.unsupported or 'no fault'}")
        if runtime.is_known_release and not runtimes.are_two:
            seen = outcome.finding.known if outcome.finding else outcome.unsupported or "no fault"
            raise RoundtripFailed(
                f"The ledger says that {runtime} has {entry.id}, but its pinned case gave: "
                f"{seen}. Either the entry's releases are wrong, or the suite has gone blind to it."
            )
        if is_fixed(entry, outcome):
            run.report.note_fixed(entry.id)

    def is_fixed(entry: Entry, outcome: Outcome) -> bool:
        """A bug of a pass is not fixed if that pass has stopped firing altogether."""
        own = [p for p in patterns().values() if {*entry.passes} & {*p.passes, *p.rules}]
        fares = (
            run.triage.outcome(firing_case(p, runtime.version)).status == "passed" for p in own
        )
        return outcome.status == "passed" and (not own or any(fares))

    return check
