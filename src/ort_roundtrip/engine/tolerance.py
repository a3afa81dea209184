"""How far an output may be from the baseline's."""

from typing import Any

import numpy as np

from ort_roundtrip.engine.compare import Tolerance, is_rounded, largest
from ort_roundtrip.engine.record import Record
from ort_roundtrip.graphs.dtypes import Array
from ort_roundtrip.values.models import ModelFile, Mutant

_HALF = 1e-2
# As in ONNX's own tests of a backend.
_STORED = 1e-3


def usual_tolerance(dtype: np.dtype[Any]) -> float:
    """About five times the worst rounding seen between two right ways to run a small graph."""
    if dtype.kind != "f":
        return 0.0
    return _HALF if dtype == np.float16 else 1e-5


def tolerance_of(record: Record, name: str, want: Array) -> Tolerance:
    """For an output of the record's last step."""
    if isinstance(record.case.model, Mutant):
        leeway = (record.behaviour.leeway or {}).get(name, 0.0)
        return Tolerance(usual_tolerance(want.dtype), absolute=leeway)
    if (inexact := record.source.inexact) is not None:
        return Tolerance(usual_tolerance(want.dtype), floor=1.0) if name in inexact else Tolerance()
    return own_tolerance(record, name, want)


def own_tolerance(record: Record, name: str, want: Array) -> Tolerance:
    """For a user's model."""
    usual = _HALF if name in record.source.widened else usual_tolerance(want.dtype)
    return given_tolerance(record, name) or Tolerance(usual)


def stored_tolerance(record: Record, name: str, want: Array) -> Tolerance:
    """Stored outputs may come from another framework, on another machine."""
    own = own_tolerance(record, name, want)
    is_usual = own.relative and not given_tolerance(record, name)
    return Tolerance(max(own.relative, _STORED)) if is_usual else own


def given_tolerance(record: Record, name: str) -> Tolerance | None:
    model = record.case.model
    given = model.tolerances_for(name) if isinstance(model, ModelFile) else {}
    values = (given.get(measure, 0.0) for measure in ("rtol", "", "atol", "cosine", "top1"))
    return Tolerance(*values) if given else None


def distance(want: Array, have: Array) -> float:
    """max|have - want| / max|want|, over the places where both are finite."""
    if want.shape != have.shape or not is_rounded(want.dtype):
        return 0.0
    finite = np.isfinite(want) & np.isfinite(have)
    gap = np.abs(want[finite].astype(np.float64) - have[finite]).max(initial=0)
    return float(gap / (largest(want) or 1))
