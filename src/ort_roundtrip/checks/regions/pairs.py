"""Which values two graphs share, where one of them has renamed them or laid them out anew."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from ort_roundtrip.values.arrays import Array

View = Callable[[Array], Array]

# Two smaller values could be alike by chance.
_FEWEST_ELEMENTS = 16
_SAMPLE = 512
# As a share of a value's deviation. Two values that have nothing in common are at 1.4.
_FARTHEST = 0.7
_CHANNEL_BLOCKS = (4, 8, 16)
_HIGHEST_RANK_TO_PERMUTE = 5


class Pair(NamedTuple):
    ours: str
    theirs: str
    # Turns their value into ours. None if the name alone says that they are one.
    view: View | None = None

    def seen(self, value: Any) -> Any:
        return self.view(value) if self.view else value


def pairs_by_content(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> list[Pair]:
    """Pair values that are each other's nearest. Each guess is checked later."""
    kinds: dict[tuple[tuple[int, ...], np.dtype[Any]], dict[str, Array]] = {}
    for name, array in _telling(ours):
        kinds.setdefault((array.shape, array.dtype), {})[name] = _sample(array)
    guesses: list[tuple[float, Pair]] = []
    for (shape, dtype), samples in kinds.items():
        rows = np.array(list(samples.values()))
        for name, array in _telling(theirs):
            for view in _views(array, shape, dtype):
                gaps = np.sqrt(np.mean((rows - _sample(view(array))) ** 2, axis=1))
                shares = gaps / np.maximum(rows.std(axis=1), np.finfo(float).tiny)
                if shares.min() < _FARTHEST:
                    guesses.append((shares.min(), Pair([*samples][shares.argmin()], name, view)))
    pairs, seen = [], set[tuple[str, str]]()
    for _, pair in sorted(guesses, key=lambda guess: guess[0]):
        ends = {("ours", pair.ours), ("theirs", pair.theirs)}
        if seen.isdisjoint(ends):
            pairs.append(pair)
        seen |= ends
    return pairs


def _telling(values: Mapping[str, Any]) -> Iterator[tuple[str, Array]]:
    for name, value in values.items():
        is_large = isinstance(value, np.ndarray) and value.size >= _FEWEST_ELEMENTS
        if is_large and value.dtype.kind in "fiu":
            yield name, value


def _sample(array: Array) -> Array:
    places = np.random.default_rng(0).integers(array.size, size=_SAMPLE)
    chosen = array[np.unravel_index(places, array.shape)].astype(np.float64)
    return np.clip(np.nan_to_num(chosen), -1e30, 1e30)


def _views(array: Array, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Iterator[View]:
    is_alike = array.dtype.kind == dtype.kind == "f" or array.dtype.itemsize == dtype.itemsize == 1
    if array.ndim != len(shape) or not (is_alike or array.dtype == dtype):
        return
    axes = range(array.ndim)
    orders = permutations(axes) if array.ndim <= _HIGHEST_RANK_TO_PERMUTE else [tuple(axes)]
    # Orders that move only axes of one element are all the same.
    fitting = {
        tuple(axis for axis in order if array.shape[axis] > 1): order
        for order in orders
        if tuple(array.shape[axis] for axis in order) == shape
    }
    yield from (partial(_permuted, order, dtype) for order in fitting.values())
    if array.ndim == 4 and array.dtype == dtype == np.float32:
        for block in _CHANNEL_BLOCKS:
            if array.shape == (shape[0], -(-shape[1] // block) * block, *shape[2:]):
                yield partial(_unblocked, block, shape[1])


def _permuted(order: tuple[int, ...], dtype: np.dtype[Any], array: Array) -> Array:
    array = array.transpose(order)
    if array.dtype != dtype and dtype.itemsize == 1:
        # Signed activations become unsigned ones with a zero point that is 128 higher.
        return (array.view(np.uint8) ^ np.uint8(128)).view(dtype)
    return array.astype(dtype, copy=False)


def _unblocked(block: int, channels: int, array: Array) -> Array:
    """Convert from NCHWc, which is NCHW with its channels padded to whole blocks."""
    batch, padded, height, width = array.shape
    blocks = array.reshape(batch, padded // block, height, width, block)
    return blocks.transpose(0, 1, 4, 2, 3).reshape(array.shape)[:, :channels]
