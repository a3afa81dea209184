"""Compare one run's outputs with another's, each element on its own scale."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ort_roundtrip import text
from ort_roundtrip.values.arrays import Array, Outputs, arrays, unequal_axes
from ort_roundtrip.values.outcome import Symptom

HALF_PRECISION = 1e-2
# Magnitudes above such a gap belong to a mask, or to a column of another kind.
_GAP = 100


class Tolerance(NamedTuple):
    # A share of the expected element itself.
    relative: float = 0.0
    # One difference for all elements, or one for each.
    absolute: float | Array = 0.0
    # The least that these measures may be. With nothing else given, they alone decide.
    cosine: float = 0.0
    top1: float = 0.0

    def at_least(self, absolute: float | Array) -> "Tolerance":
        return self._replace(absolute=np.maximum(self.absolute, absolute))


ToleranceOf = Callable[[str, Array], Tolerance]


class Difference(NamedTuple):
    symptom: Symptom
    # The name of the array, as `arrays` gives it.
    output: str
    # Ends a sentence that begins with the output.
    how: str
    # For wrong values: how far off the worst element is, and how many times its tolerance that is.
    gap: float = 0.0
    excess: float = math.inf

    def __str__(self) -> str:
        return f"output {self.output!r} {self.how}"


def usual_tolerance(_: str, want: Array) -> Tolerance:
    """Allow about five times the rounding between two right ways to compute one element."""
    if want.dtype.kind != "f":
        return Tolerance()
    return Tolerance(HALF_PRECISION if want.dtype == np.float16 else 1e-5)


def exactly(_: str, want: Array) -> Tolerance:
    return Tolerance()


def differences(
    expected: Outputs,
    got: Outputs,
    tolerance: ToleranceOf = usual_tolerance,
    unsteady: Mapping[str, Collection[int]] | None = None,
) -> list[Difference]:
    """Compare each output. `unsteady` names the random ones, with the axes whose size is random."""
    found, unsteady = [], unsteady or {}
    wanted, actual = dict(arrays(expected)), dict(arrays(got))
    for name in (name for name in actual if name not in wanted):
        found.append(Difference("wrong-shape", name, "was not expected"))
    for name, want in wanted.items():
        if (have := actual.get(name)) is None:
            found.append(Difference("wrong-shape", name, "is missing"))
        elif want.ndim != have.ndim or unequal_axes(want, have) - set(unsteady.get(name, ())):
            how = f"has the wrong shape: expected {want.shape}, got {have.shape}"
            found.append(Difference("wrong-shape", name, how))
        elif want.dtype != have.dtype:
            how = f"has the wrong dtype: expected {want.dtype}, got {have.dtype}"
            found.append(Difference("wrong-value", name, how))
        # The worker sends equal bytes only once, and they arrive as one object.
        elif name not in unsteady and want is not have and np.any(want != have):
            found += filter(None, [_wrong_values(name, want, have, tolerance(name, want))])
    return found


def _wrong_values(name: str, want: Array, have: Array, tolerance: Tolerance) -> Difference | None:
    if is_rounded(want.dtype) and (tolerance.cosine or tolerance.top1):
        largest = float(np.nan_to_num(gaps(want, have), posinf=0).max())
        rows = text.counted(row_count(want), "row")
        if (measured := cosine(want, have)) < (tolerance.cosine or -2):
            how = f"has a cosine similarity of {measured:.6f} on {rows}, under {tolerance.cosine}"
            return Difference("wrong-value", name, how, largest)
        if (measured := top1_agreement(want, have)) < tolerance.top1:
            how = f"has a top-1 agreement of {measured:.4g} on {rows}, under {tolerance.top1}"
            return Difference("wrong-value", name, how, largest)
        is_nan_alike = (np.isnan(want) == np.isnan(have)).all()
        if is_nan_alike and not tolerance.relative and not np.any(tolerance.absolute):
            return None
    gap, limit = gaps(want, have), allowed(want, tolerance)
    if not (wrong := gap > limit).any():
        return None
    with np.errstate(all="ignore"):
        excess = np.where(wrong, gap / np.maximum(limit, 1e-300), 0)
    at = tuple(map(int, np.unravel_index(np.argmax(np.where(wrong, gap, -1)), want.shape)))
    beyond = f"; this one may be off by {limit[at]:.3g}" if limit[at] else ""
    how = (
        f"differs at index {list(at)}: expected {_shown(want[at])}, got {_shown(have[at])} "
        f"({wrong.sum()} of {want.size} values differ{beyond})"
    )
    return Difference("wrong-value", name, how, float(gap[at]), float(excess.max()))


def row_count(array: Array) -> int:
    return int(array.size // max((*array.shape[-1:], 1)))


def gaps(want: Array, have: Array) -> Array:
    """Return how far apart each pair of elements is. Two NaNs are equal."""
    differs = np.asarray((want != have) & ((want == want) | (have == have)))
    if want.dtype.kind not in "fiu":
        return differs.astype(np.float64)
    with np.errstate(all="ignore"):
        apart = np.abs(np.subtract(want, have, dtype=np.float64))
    apart = np.where(np.isnan(apart), np.inf, apart)
    # Two large integers may be one float64.
    return np.where(differs, apart if want.dtype.kind == "f" else np.maximum(apart, 1), 0)


def allowed(want: Array, tolerance: Tolerance) -> Array:
    limit = np.zeros(want.shape) + tolerance.absolute
    if tolerance.relative and is_rounded(want.dtype):
        # A kernel may flush a subnormal number to zero.
        least = float(np.finfo(want.dtype).tiny) if want.dtype.kind == "f" else 0
        limit = np.maximum(limit, np.maximum(tolerance.relative * magnitudes(want), least))
    return np.asarray(limit)


def magnitudes(array: Array) -> Array:
    """Return the absolute values in float64, with 0 for infinity and NaN."""
    sizes = np.abs(array, dtype=np.float64)
    return np.where(np.isfinite(sizes), sizes, 0)


def is_rounded(dtype: np.dtype[Any]) -> bool:
    """An 8-bit integer is a quantized number. A wider one is an index or a count, never near."""
    return dtype.kind == "f" or (dtype.kind in "iu" and dtype.itemsize == 1)


def ordinary(want: Array) -> Array:
    """Mark the elements below the first wide gap in magnitude. Those above it are masks."""
    sizes = np.maximum(magnitudes(want), 1)
    is_finite = np.isfinite(want)
    if sizes.max(initial=1) < _GAP:
        return np.asarray(is_finite)
    ordered = np.unique(sizes[is_finite])
    below = ordered[:-1][ordered[1:] >= _GAP * ordered[:-1]]
    return np.asarray(is_finite & (sizes <= below.min(initial=np.inf)))


def distance(want: Array, have: Array) -> float:
    """Summarize a difference for people, as max|have - want| / max|want| without the masks."""
    if want.shape != have.shape or not is_rounded(want.dtype):
        return 0.0
    counted = ordinary(want) & np.isfinite(have)
    largest = magnitudes(want)[counted].max(initial=0)
    return float(gaps(want, have)[counted].max(initial=0) / (largest or 1))


def cosine(want: Array, have: Array) -> float:
    """Return the least cosine similarity of two rows, with their masks or without."""
    least = 1.0
    for ours, theirs in _views_of_rows(want, have, 0):
        with np.errstate(all="ignore"):
            lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
            each = np.nan_to_num(np.sum(ours * theirs, axis=1) / lengths)
        least = min(least, float(np.where((ours == theirs).all(axis=1), 1, each).min(initial=1)))
    return least


def top1_agreement(want: Array, have: Array) -> float:
    """Return the share of rows whose largest value stays in its place, with masks or without."""
    views = _views_of_rows(want, have, -np.inf) if want.size else ()
    return min((float(np.mean(a.argmax(1) == b.argmax(1))) for a, b in views), default=1.0)


def _views_of_rows(want: Array, have: Array, blank: float) -> Iterator[tuple[Array, Array]]:
    width = max((*want.shape[-1:], 1))
    ours, theirs = (
        np.nan_to_num(each.astype(np.float64), posinf=1e38, neginf=-1e38).reshape(-1, width)
        for each in (want, have)
    )
    yield ours, theirs
    if not (kept := ordinary(want).reshape(-1, width)).all():
        yield np.where(kept, ours, blank), np.where(kept, theirs, blank)


def _shown(value: Any) -> str:
    return repr(value) if isinstance(value, str) else str(value)
