"""Harder values than the even steps that a pattern gets. Stored cases rely on each byte of them."""

from typing import Any

import numpy as np

from ort_roundtrip.values.arrays import Array

# The share of a tensor's elements that are far from the others.
_SHARE = 0.3


def spread(array: Array, how: str, rng: np.random.Generator) -> Array:
    """Return other values in the array's shape and type, as `Mutant.values` names them."""
    dtype, shape = array.dtype, array.shape
    if dtype.kind not in "fiu" or dtype.isbuiltin != 1:
        return array
    is_float, is_chosen = dtype.kind == "f", rng.random(shape) < _SHARE
    signs = rng.choice((1, 1 if dtype.kind == "u" else -1), shape)
    other: Any = array
    if how == "ties":
        other = signs * rng.integers(0, 6, shape) / (2 if is_float else 3)
    elif how == "ends":
        limits: Any = np.finfo(dtype) if is_float else np.iinfo(dtype)
        ends = [limits.min, limits.max, 0, 1, *([limits.tiny, -0.0] if is_float else [])]
        other = np.where(is_chosen, rng.choice(np.array(ends, dtype), shape), array)
    elif is_float and how == "wide":
        decades = 2 if dtype == np.float16 else 5
        other = signs * 10 ** rng.uniform(-decades, decades, shape)
    elif is_float:
        other = array + rng.uniform(-0.1, 0.1, shape)
    elif how == "wide" and dtype.itemsize >= 4:
        # Past the integers that a float of the same width holds exactly.
        least = 1 << (24 if dtype.itemsize == 4 else 53)
        other = np.where(
            is_chosen, signs * rng.integers(least, 2 * least, shape), array.astype(int)
        )
    return np.asarray(other).astype(dtype)
