"""Time the model that a trip ended with against its baseline."""

from ort_roundtrip.roundtrip.sessions import session_script
from ort_roundtrip.roundtrip.trip import PRELUDE, Stage, Trip
from ort_roundtrip.runtime.runtime import Runtime
from ort_roundtrip.timing import Comparison, Contender, race


def time_trip(trip: Trip) -> dict[str, dict[str, Comparison]]:
    """By what it is compared against, then by metric. One thing changes at a time."""
    rig, timeout = trip.rig, trip.rig.timeout_for(trip.subject)
    candidate = contender(trip, trip.stage, rig.runtime)
    timings = {"step": race(contender(trip, trip.source, rig.runtime), candidate, timeout)}
    if rig.baseline is not rig.runtime:
        # The source, because one runtime need not load what another has saved.
        sides = (contender(trip, trip.source, each) for each in (rig.baseline, rig.runtime))
        timings["runtime"] = race(next(sides), next(sides), timeout)
    return timings


def contender(trip: Trip, stage: Stage, runtime: Runtime) -> Contender:
    feed = trip.feeds[trip.stage.sizes or next(iter(trip.feeds))]
    values = {"root": str(trip.root), "source": str(trip.source.path), "feed": feed}
    return Contender(runtime.interpreter, PRELUDE, values, session_script(trip, stage, on=runtime))
