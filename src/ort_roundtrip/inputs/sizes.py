"""Choose a shape for each input, such that the inputs fit the weights and each other."""

import re
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

import onnx

from ort_roundtrip.errors import InputError
from ort_roundtrip.inputs.tables import is_pipeline
from ort_roundtrip.inputs.uses import Uses
from ort_roundtrip.shapes.dimensions import (
    Shapes,
    dims_of,
    has_rank,
    is_free,
    name_of,
    requested_sizes,
    size_of,
    terms_of,
)

# What most vision models were trained on. Five halvings leave it whole, as they do the next.
_PICTURE_SIDE = 224
_FEATURE_MAP_SIDE = 32
# The first layers of a speech model take hundreds of samples to make one frame.
_SAMPLES_PER_STEP = 1000
# For each one of a batch, as a row costs a pipeline little and reaches little of it.
_ROWS_OF_A_TABLE = 256


class Layout(NamedTuple):
    shapes: dict[str, tuple[int, ...]]
    # The lengths of the new sequence and of the one in the KV cache, if there is a cache.
    sequence: int
    past: int | None


def is_mask(name: str) -> bool:
    return "mask" in name.lower()


def _is_cache(value: onnx.ValueInfoProto) -> bool:
    return len(dims_of(value)) > 2 and bool(re.search("past|cache", value.name.lower()))


def _growing_axis(cache: onnx.ValueInfoProto, uses: Uses) -> int:
    """Return the axis of a KV cache that counts the tokens, or 0 if it has no free one."""
    dims, required = dims_of(cache), uses.cache_sizes(cache.name)
    free = [at for at, dim in enumerate(dims) if at and is_free(dim)]
    free = [at for at in free if at - len(dims) not in required]
    labelled = [at for at in free if re.search("past|seq|len", name_of(dims[at]).lower())]
    return (labelled or free or [0])[-1]


def choose_shapes(
    model: onnx.ModelProto,
    inputs: Sequence[onnx.ValueInfoProto],
    uses: Uses,
    given: tuple[Shapes, Mapping[str, int]],
    sizes: Sequence[int],
) -> Layout:
    named = requested_sizes(model, *given)
    batch = sizes[0] * (_ROWS_OF_A_TABLE if sizes[0] > 1 and is_pipeline(model) else 1)
    chooser = _Chooser(named, given[1], uses, (batch, *sizes[1:]))
    shapes = {name: tuple(shape) for name, shape in given[0].items()}
    for value in inputs:
        if value.name not in shapes and not has_rank(value):
            raise InputError(
                f"Cannot guess input {value.name!r}: the model does not give its rank. "
                f"Give its shape with --shape {value.name}=1,128 or its values with --inputs."
            )
    caches = [value for value in inputs if _is_cache(value) and "encoder" not in value.name]
    masks = [value for value in inputs if is_mask(value.name) and value not in caches]
    others = [value for value in inputs if value not in caches and value not in masks]
    others.sort(key=lambda value: len(dims_of(value)) < 2)
    labels = [name_of(dim) for value in masks for dim in dims_of(value)]
    if caches and any(label.replace(" ", "").endswith("+1") for label in labels):
        # A mask of `past + 1` leaves room for one new token.
        chooser.length = 1
    masks.sort(key=lambda value: "encoder" in value.name)

    def told(value: onnx.ValueInfoProto, axis: int) -> int | None:
        dims = dims_of(value)
        label = name_of(dims[axis]) if dims else ""
        return shapes[value.name][axis] if shapes.get(value.name) else named.get(label)

    growing = [(value, axis) for value in caches if (axis := _growing_axis(value, uses))]
    total = told(masks[0], -1) if growing and masks and "encoder" not in masks[0].name else None
    if total is not None:
        # The mask covers the cache and the new tokens, so it limits both.
        cached = told(*growing[0])
        chooser.length = min(chooser.length, total) if cached is None else max(total - cached, 1)
    chooser.is_batched = any(len(dims_of(value)) > 1 for value in inputs)
    for value in others:
        shapes.setdefault(value.name, chooser.shape(value, chooser.length))
    sequences = (shapes[value.name] for value in others if len(shapes[value.name]) > 1)
    sequence = next((shape[1] for shape in sequences), chooser.length)
    cached = sizes[-1] if total is None else max(total - sequence, 0)
    for value in caches:
        shapes.setdefault(value.name, chooser.shape(value, cached))
    past = next((shapes[value.name][axis] for value, axis in reversed(growing)), None)
    for value in masks:
        total = sequence + past if past is not None and "encoder" not in value.name else None
        shapes.setdefault(value.name, chooser.shape(value, sequence, total))
    return Layout(shapes, sequence, past)


class _Chooser:
    def __init__(
        self, named: dict[str, int], given: Container[str], uses: Uses, sizes: Sequence[int]
    ) -> None:
        self._named, self._given, self._uses, self._batch = dict(named), given, uses, sizes[0]
        self._has_one_size = len(sizes) == 1 or sizes == (1, 1, 1)
        self.length = sizes[0 if self._has_one_size else 1]
        self.is_batched = True

    def shape(
        self, value: onnx.ValueInfoProto, length: int, last: int | None = None
    ) -> tuple[int, ...]:
        """Choose an input's shape. `last` sizes its last axis, unless the model or user has."""
        shape = []
        for axis, dim in enumerate(dims_of(value)):
            label = name_of(dim)
            if not is_free(dim):
                size = dim.dim_value
            elif label not in self._given and (required := self._required(value, axis)):
                # Exporters give one name to dimensions that have nothing in common.
                size = required
            elif label in self._named:
                size = self._named[label]
            elif last is not None and axis and axis == len(dims_of(value)) - 1:
                size = last
            else:
                guess = self._guess(value, axis, length)
                for term in terms_of(label):
                    self._named.setdefault(term, guess)
                computed = size_of(label, self._named)
                size = guess if computed is None else computed
            if label:
                self._named.setdefault(label, size)
            shape.append(size)
        return tuple(shape)

    def _required(self, value: onnx.ValueInfoProto, axis: int) -> int | None:
        """Return the size that the weights or the attributes of a node leave no choice of."""
        name, uses, from_end = value.name, self._uses, axis - len(dims_of(value))
        columns = uses.columns(name) if from_end == -1 else None
        channels = uses.channels(name) if axis == 1 else None
        return uses.cache_sizes(name).get(from_end) or columns or channels

    def _guess(self, value: onnx.ValueInfoProto, axis: int, length: int) -> int:
        dims, uses = dims_of(value), self._uses
        label, rank = name_of(dims[axis]).lower(), len(dims)
        channels = uses.channels(value.name)
        is_first = axis == 0 and self.is_batched and not re.search("seq|len|time", label)
        if "batch" in label or is_first:
            return self._batch
        if uses.is_windowed(value.name):
            # An STFT takes a last axis of 1, or of 2 for complex numbers.
            return 1 if (rank, axis) == (3, 2) else length * _SAMPLES_PER_STEP
        if not self._has_one_size and uses.is_convolved(value.name):
            if rank == 4:
                return _PICTURE_SIDE if (channels or 3) <= 3 else _FEATURE_MAP_SIDE
            if rank == 2 or (rank == 3 and channels == 1):
                return length * _SAMPLES_PER_STEP
        return length
