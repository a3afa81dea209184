"""Run cases that differ only in their steps, on one model and one baseline."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ort_roundtrip.roundtrip.runner import attempt, branch, run_case, settled, sizes_used
from ort_roundtrip.roundtrip.trip import Rig, Trip
from ort_roundtrip.values.case import Case
from ort_roundtrip.values.outcome import Outcome
from ort_roundtrip.values.steps import Reload


def run_siblings(cases: Sequence[Case], rig: Rig) -> Iterator[tuple[Case, Outcome]]:
    """Each case that ran, with the outcome that it would have had alone.

    After a fault in the baseline, or a crash, the rest are left out. They would mostly repeat it.
    """
    all_sizes = dict.fromkeys(sizes for case in cases for sizes in sizes_used(case))
    trunk = replace(cases[0], steps=(Reload(sizes=tuple(all_sizes)),))
    was_spoiled = rig.may_be_spoiled
    with attempt(trunk, rig, with_steps=False) as start:
        trip = start.trip
        if start.outcome.status == "failed":
            yield trunk, settled(trunk, start.outcome, rig, was_spoiled)
            return
        rig.note_risk(trunk)
        if start.outcome.status != "passed":
            # The known bug may need a size that only a later case has, such as 0.
            yield cases[0], run_case(cases[0], rig, trip.subject)
            return
        untouched = trip.source.fingerprints()
        for case in cases:
            # This outlasts a new worker, because the shared outputs came from the old one.
            was_spoiled |= rig.may_be_spoiled
            outcome = settled(case, branch(trip, case), rig, was_spoiled)
            has_crashed = not rig.runtime.worker.is_running
            yield case, outcome
            if has_crashed or not _clear_steps(trip) or trip.source.fingerprints() != untouched:
                return


def _clear_steps(trip: Trip) -> bool:
    """Whether the source model is now all that is left, so that no stray file can stand in."""
    kept = trip.source.folder
    for folder in trip.root.iterdir():
        if folder != kept:
            shutil.rmtree(folder, ignore_errors=True)
    return [*trip.root.iterdir(), *kept.iterdir()] == [kept, trip.source.path]
