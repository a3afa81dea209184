"""How far an output may be from the baseline's."""

from ort_roundtrip.engine.compare import Tolerance, usual_tolerance
from ort_roundtrip.engine.trip import Trip
from ort_roundtrip.graphs.dtypes import Array
from ort_roundtrip.values.models import ModelFile

# Two runs that each lie within the spread of the true value lie within twice that of each
# other, and one run is a small sample of the spread.
_SPREAD_FACTOR = 4


def tolerance_of(trip: Trip, name: str, want: Array) -> Tolerance:
    if (inexact := trip.subject.inexact) is not None:
        return Tolerance(usual_tolerance(want.dtype), floor=1.0) if name in inexact else Tolerance()
    may_round_otherwise = (
        trip.stage.graph_changed or trip.runtimes.baseline is not trip.runtimes.runtime
    )
    return own_tolerance(trip, name, want, may_round_otherwise)


def own_tolerance(trip: Trip, name: str, want: Array, may_round_otherwise: bool) -> Tolerance:
    """For a user's model. A change of storage alone leaves the arithmetic as it was."""
    if isinstance(trip.case.model, ModelFile) and trip.case.model.rtol is not None:
        return Tolerance(trip.case.model.rtol)
    spread = trip.spread.get(name, 0) if may_round_otherwise else 0
    return Tolerance(max(usual_tolerance(want.dtype), _SPREAD_FACTOR * spread))
