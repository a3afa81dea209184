"""How far an output may be from the baseline's."""

from typing import Any

import numpy as np

from ort_roundtrip.engine.compare import Tolerance, is_rounded, largest
from ort_roundtrip.engine.record import Record
from ort_roundtrip.graphs.dtypes import Array
from ort_roundtrip.values.models import ModelFile, Mutant

# Two runs that each lie within the spread of the true value lie within twice that of each
# other, and one run is a small sample of the spread.
_SPREAD_FACTOR = 4


def usual_tolerance(dtype: np.dtype[Any]) -> float:
    """About five times the worst rounding seen between two right ways to run a small graph."""
    if dtype.kind != "f":
        return 0.0
    return 1e-2 if dtype == np.float16 else 1e-5


def tolerance_of(record: Record, name: str, want: Array) -> Tolerance:
    """For an output of the record's last step."""
    if isinstance(record.case.model, Mutant):
        leeway = (record.behaviour.leeway or {}).get(name, 0.0)
        return Tolerance(usual_tolerance(want.dtype), absolute=leeway)
    if (inexact := record.source.inexact) is not None:
        return Tolerance(usual_tolerance(want.dtype), floor=1.0) if name in inexact else Tolerance()
    return own_tolerance(record, name, want, record.stage.graph_changed or record.runtimes.are_two)


def own_tolerance(record: Record, name: str, want: Array, may_round_otherwise: bool) -> Tolerance:
    """For a user's model. A change of storage alone leaves the arithmetic as it was."""
    if isinstance(record.case.model, ModelFile) and record.case.model.rtol is not None:
        return Tolerance(record.case.model.rtol)
    spread = record.behaviour.spread.get(name, 0) if may_round_otherwise else 0
    return Tolerance(max(usual_tolerance(want.dtype), _SPREAD_FACTOR * spread))


def distance(want: Array, have: Array) -> float:
    """max|have - want| / max|want|, over the places where both are finite."""
    if want.shape != have.shape or not is_rounded(want.dtype):
        return 0.0
    finite = np.isfinite(want) & np.isfinite(have)
    gap = np.abs(want[finite].astype(np.float64) - have[finite]).max(initial=0)
    return float(gap / (largest(want) or 1))
