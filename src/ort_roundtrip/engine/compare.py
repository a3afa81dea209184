"""Judge one run's outputs against another's.

A bundle's script carries all that follows the imports, so it may use nothing but numpy.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ort_roundtrip.graphs.dtypes import Array
from ort_roundtrip.values.outcome import Symptom

Outputs = Mapping[str, Any]


class Tolerance(NamedTuple):
    """The largest difference allowed, as a share of the largest expected value."""

    relative: float = 0.0
    # The least that the largest value counts for, so that a sum that cancels is no alarm.
    floor: float = 0.0
    # A difference that is allowed whatever the type, such as one step of a quantizer.
    absolute: float = 0.0
    # The least that these measures may be. With nothing else given, they alone decide.
    cosine: float = 0.0
    top1: float = 0.0


class Difference(NamedTuple):
    symptom: Symptom
    message: str


def first_difference(
    expected: Outputs,
    got: Outputs,
    tolerance: Callable[[str, Array], Tolerance],
    unsteady: Mapping[str, Collection[int]] | None = None,
) -> Difference | None:
    """`unsteady` names the outputs that are random, each with the axes whose size is."""
    wanted, actual, unsteady = dict(arrays(expected)), dict(arrays(got)), unsteady or {}
    if wanted.keys() != actual.keys():
        return Difference("wrong-shape", f"outputs: expected {[*wanted]}, got {[*actual]}")
    for name, want in wanted.items():
        have = actual[name]
        if want.ndim != have.ndim or unequal_axes(want, have) - set(unsteady.get(name, ())):
            shapes = f"expected {want.shape}, got {have.shape}"
            return Difference("wrong-shape", f"output {name!r} has the wrong shape: {shapes}")
        if want.dtype != have.dtype:
            types = f"expected {want.dtype}, got {have.dtype}"
            return Difference("wrong-value", f"output {name!r} has the wrong dtype: {types}")
        if name not in unsteady and (wrong := _wrong_values(want, have, tolerance(name, want))):
            return Difference("wrong-value", f"output {name!r} {wrong}")
    return None


def unequal_axes(want: Array, have: Array) -> set[int]:
    pairs = zip(want.shape, have.shape)  # noqa: B905 (Python 3.9)
    return {axis for axis, (a, b) in enumerate(pairs) if a != b}


def is_rounded(dtype: np.dtype[Any]) -> bool:
    """An 8-bit integer is a quantized number. A wider one is an index or a count, never near."""
    return dtype.kind == "f" or (dtype.kind in "iu" and dtype.itemsize == 1)


def largest(array: Array) -> float:
    finite = array[np.isfinite(array)]
    return max(float(finite.max(initial=0)), -float(finite.min(initial=0)))


def cosine(want: Array, have: Array) -> float:
    """The least cosine similarity of two rows, along the last axis."""
    ours, theirs = _rows(want), _rows(have)
    with np.errstate(all="ignore"):
        lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
        each = np.nan_to_num(np.sum(ours * theirs, axis=1) / lengths)
    return float(np.where((ours == theirs).all(axis=1), 1, each).min(initial=1))


def top1_agreement(want: Array, have: Array) -> float:
    """The share of rows whose largest value is in the same place."""
    return float(np.mean(_rows(want).argmax(1) == _rows(have).argmax(1))) if want.size else 1.0


def _rows(array: Array) -> Array:
    finite = np.nan_to_num(array.astype(np.float64), posinf=1e38, neginf=-1e38)
    return np.atleast_1d(finite).reshape(-1, max((*array.shape[-1:], 1)))


def arrays(outputs: Outputs) -> Iterator[tuple[str, Array]]:
    """Each tensor, with sequences and maps taken apart."""
    for name, value in outputs.items():
        if isinstance(value, list):
            yield from arrays({f"{name}[{index}]": item for index, item in enumerate(value)})
        elif isinstance(value, dict):
            # Together, so that a small probability is measured against the largest.
            keys = sorted(value, key=str)
            yield f"{name}[keys]", np.array([*map(str, keys)], object)
            values = np.array([value[key] for key in keys])
            yield (
                f"{name}[values]",
                values.astype({"f": float, "U": object}.get(values.dtype.kind, int)),
            )
        else:
            yield name, np.asarray(value)


def _wrong_values(want: Array, have: Array, tolerance: Tolerance) -> str | None:
    if want is have:
        # The worker found the bytes equal, and did not send them again.
        return None
    wrong = np.asarray(want != have)
    if not wrong.any():
        return None
    if is_rounded(want.dtype) and (tolerance.cosine or tolerance.top1):
        if (measured := cosine(want, have)) < (tolerance.cosine or -2):
            return f"has a cosine similarity of {measured:.6f}, which is under {tolerance.cosine}"
        if (measured := top1_agreement(want, have)) < tolerance.top1:
            return f"has a top-1 agreement of {measured:.4g}, which is under {tolerance.top1}"
        is_nan_alike = (np.isnan(want) == np.isnan(have)).all()
        if is_nan_alike and not tolerance.relative and not tolerance.absolute:
            return None
    allowed, gaps = "", wrong.astype(np.float64)
    if is_rounded(want.dtype) or (tolerance.absolute and want.dtype.kind in "iub"):
        limit = max(tolerance.relative * max(largest(want), tolerance.floor), tolerance.absolute)
        with np.errstate(invalid="ignore", over="ignore"):
            gaps = np.nan_to_num(np.abs(want.astype(np.float64) - have), nan=np.inf)
        wrong = wrong & ~(np.isnan(want) & np.isnan(have)) & (gaps > limit)
        if not wrong.any():
            return None
        allowed = f", by more than {limit:.3g}" if limit else ""
    worst = tuple(map(int, np.unravel_index(np.argmax(np.where(wrong, gaps, -1)), want.shape)))
    return (
        f"differs at index {list(worst)}: expected {_shown(want[worst])}, "
        f"got {_shown(have[worst])} ({wrong.sum()} of {want.size} values differ{allowed})"
    )


def _shown(value: Any) -> str:
    return repr(value) if isinstance(value, str) else str(value)
