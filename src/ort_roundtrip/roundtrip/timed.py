"""Time the model that a trip ended with against its baseline."""

from operator import add

from ort_roundtrip.roundtrip.sessions import session_script
from ort_roundtrip.roundtrip.trip import PRELUDE, Stage, Trip
from ort_roundtrip.runtime.runtime import Runtime
from ort_roundtrip.timing import Comparison, Contender, compare_samples, race


def time_trip(trip: Trip) -> dict[str, dict[str, Comparison]]:
    """By what it is compared against, then by metric. One thing changes at a time."""
    rig, timeout = trip.rig, trip.rig.timeout_for(trip.subject)
    candidate = contender(trip, trip.stage, rig.runtime)
    timings = {"step": race(contender(trip, trip.source, rig.runtime), candidate, timeout)}
    if rig.runtime.provider.loads_lazily:
        step = timings["step"]
        step["first-run"] = _in_all(step["load"], step["first-run"])
    if rig.baseline is not rig.runtime:
        # The source, because one runtime need not load what another has saved.
        sides = (contender(trip, trip.source, each) for each in (rig.baseline, rig.runtime))
        timings["runtime"] = race(next(sides), next(sides), timeout)
    return timings


def _in_all(load: Comparison, first_run: Comparison) -> Comparison:
    """The time to the first answer, in which work that only moved from one to the other cancels."""
    return compare_samples(
        [*map(add, load.baseline_seconds, first_run.baseline_seconds)],
        [*map(add, load.candidate_seconds, first_run.candidate_seconds)],
    )


def contender(trip: Trip, stage: Stage, runtime: Runtime) -> Contender:
    feed = trip.feeds[trip.stage.sizes or next(iter(trip.feeds))]
    values = {"root": str(trip.root), "source": str(trip.source.path), "feed": feed}
    return Contender(runtime.interpreter, PRELUDE, values, session_script(trip, stage, on=runtime))
