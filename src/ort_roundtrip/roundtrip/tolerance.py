"""How far an output may be from the baseline's."""

from ort_roundtrip.compare import Tolerance, usual_tolerance
from ort_roundtrip.graphs.dtypes import Array
from ort_roundtrip.roundtrip.trip import Trip
from ort_roundtrip.values.models import ModelFile

# Two runs that each lie within the spread of the true value lie within twice that of each
# other, and one run is a small sample of the spread.
_SPREAD_FACTOR = 4


def tolerance_of(trip: Trip, name: str, want: Array) -> Tolerance:
    usual, inexact = usual_tolerance(want.dtype), trip.subject.inexact
    if inexact is not None:
        return Tolerance(usual, floor=1.0) if name in inexact else Tolerance()
    if isinstance(trip.case.model, ModelFile) and trip.case.model.rtol is not None:
        return Tolerance(trip.case.model.rtol)
    if trip.stage.graph_changed or trip.rig.baseline is not trip.rig.runtime:
        return Tolerance(max(usual, _SPREAD_FACTOR * trip.spread.get(name, 0)))
    return Tolerance(usual)
