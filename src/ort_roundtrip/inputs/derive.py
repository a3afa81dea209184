"""Derive inputs from a graph: valid ones, which also show a damaged weight."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from ort_roundtrip.errors import InputError
from ort_roundtrip.inputs.containers import derived_parts, fed_as, rounded_to
from ort_roundtrip.inputs.files import named, read_inputs
from ort_roundtrip.inputs.sizes import Layout, choose_shapes, is_mask
from ort_roundtrip.inputs.tables import fit_to_pipeline
from ort_roundtrip.inputs.uses import Uses
from ort_roundtrip.shapes.dimensions import fed_inputs, is_container
from ort_roundtrip.values.arrays import Array, is_part
from ort_roundtrip.values.models import ModelFile

MOST_INPUT_BYTES = 1 << 30
# About what a short string takes as it is drawn. Its array holds only a pointer to it.
_STRING_BYTES = 200
# A float input with so few values is a setting, such as a speed or a temperature.
_MOST_SETTINGS = 4
_SAMPLE_RATE = 16_000


def derive_inputs(
    model: onnx.ModelProto, given: ModelFile, sizes: Sequence[int], seed: int
) -> dict[str, Array]:
    """Return a feed. `sizes` are the batch, the sequence and the KV cache, unless `given` says.

    A single size stands for every dimension that no weight decides. A fourth number tells apart
    the sets that have the same sizes.
    """
    rng, uses = np.random.default_rng([seed, *sizes]), Uses(model)
    feeds = read_inputs(given, model)
    shapes, declared = dict(given.shapes), {value.name for value in model.graph.input}
    for name, array in feeds.items():
        if shapes.setdefault(name, array.shape) != array.shape:
            raise InputError(
                f"--shape gives {name!r} the shape {list(shapes[name])}, but in {named(given)} "
                f"it has {list(array.shape)}. Leave out one of the two."
            )
    # A part of a sequence or a map is no input that the model declares.
    shapes = {
        name: shape for name, shape in shapes.items() if name in declared or name not in feeds
    }
    inputs: list[onnx.ValueInfoProto] = []
    for value in fed_inputs(model):
        is_given = is_container(value) and any(is_part(name, value.name) for name in feeds)
        if not is_given and not value.type.HasField("optional_type"):
            tensors, keys = derived_parts(value, uses.vocabulary(value.name))
            inputs += tensors
            feeds |= keys
    dtypes = {value.name: _dtype_of(value) for value in inputs if value.name not in feeds}
    layout = choose_shapes(model, inputs, uses, (shapes, dict(given.dims)), sizes[:3])
    _require_room(layout, dtypes)
    codes = {value.name: value.type.tensor_type.elem_type for value in inputs}
    drawn = {
        name: np.asarray(_values(name, dtype, layout, uses, rng), dtype, order="C")
        for name, dtype in dtypes.items()
    }
    fit_to_pipeline(model, uses, drawn, rng)
    return feeds | {name: rounded_to(codes[name], array) for name, array in drawn.items()}


def _dtype_of(value: onnx.ValueInfoProto) -> np.dtype[Any]:
    if (dtype := fed_as(value.type.tensor_type.elem_type)) is not None:
        return dtype
    raise InputError(
        f"Cannot feed input {value.name!r}: only bfloat16 and numpy's own types can be derived or "
        "given with --inputs. `audit` and `rewrite` need no inputs."
    )


def _require_room(layout: Layout, dtypes: dict[str, np.dtype[Any]]) -> None:
    sizes = {
        # numpy refuses an absurd axis even in an empty array.
        name: math.prod(max(size, 1) for size in layout.shapes[name])
        * (_STRING_BYTES if dtype.hasobject else dtype.itemsize)
        for name, dtype in dtypes.items()
    }
    if sum(sizes.values()) > MOST_INPUT_BYTES:
        largest = max(sizes, key=sizes.__getitem__)
        raise InputError(
            f"The inputs would take {sum(sizes.values()):,} bytes, and the limit for derived ones "
            f"is 1 GiB. The largest is {largest!r} {list(layout.shapes[largest])}. Choose smaller "
            "sizes with --dim or --shape, or give the values with --inputs."
        )


def _values(
    name: str, dtype: np.dtype[Any], layout: Layout, uses: Uses, rng: np.random.Generator
) -> Array:
    shape, word = layout.shapes[name], name.lower()
    rows = uses.table_rows(name)
    if dtype.kind == "O":
        return np.asarray(np.char.add("word", rng.integers(0, 100, shape).astype(str)))
    if is_mask(name) and not rows:
        return _mask(shape, is_padded=layout.past is None)
    if dtype.kind == "b":
        # A merged decoder is told whether it is given a cache.
        has_cache = layout.past is not None
        return np.full(shape, has_cache) if "cache" in word else rng.integers(0, 2, shape)
    if "position" in word and shape and dtype.kind != "f":
        positions = np.arange(shape[-1]) + (layout.past or 0)
        return np.broadcast_to(positions % rows if rows else positions, shape).copy()
    if rows:
        return _ids(shape, rows, rng)
    if dtype.kind == "f":
        is_setting = len(shape) < 2 and math.prod(shape) <= _MOST_SETTINGS
        if is_setting or uses.must_be_positive(name):
            return rng.uniform(0.75, 1.25, shape)
        return rng.standard_normal(shape, np.float32)
    if (count := _count(word, layout)) is not None and len(shape) < 2 + (shape[-1:] == (1,)):
        return np.full(shape, count)
    if dtype.itemsize == 1:
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    # With nothing to go by, 1 is valid as a count, a divisor and an index; 0 only as an index.
    if math.prod(shape) <= 1 or uses.must_be_positive(name):
        return np.ones(shape)
    return rng.integers(0, 2, shape)


def _mask(shape: tuple[int, ...], is_padded: bool) -> Array:
    """Return a mask whose rows after the first end in padding, as in a real batch."""
    mask = np.ones(shape, bool)
    if is_padded and len(shape) == 2:
        mask[1:, shape[1] - shape[1] // 4 :] = False
    return mask


def _ids(shape: tuple[int, ...], rows: int, rng: np.random.Generator) -> Array:
    """Return ids spread over a table, with its last row, where a cut file shows first."""
    count = math.prod(shape)
    ids = ((np.arange(count) + rng.random(count)) * (rows / max(count, 1))).astype(np.int64)
    ids[-1:] = rows - 1
    return rng.permutation(np.minimum(ids, rows - 1)).reshape(shape)


def _count(word: str, layout: Layout) -> int | None:
    """Return the value for an integer input whose name says what it counts, or else None."""
    past = layout.past or 0
    meanings = {
        "^sr$|sampl.*rate": _SAMPLE_RATE,
        "seqlens_k": past + layout.sequence - 1,
        "total.*len": past + layout.sequence,
        "past.*len": past,
        "len(gth)?s?($|_)": layout.sequence,
    }
    return next((count for pattern, count in meanings.items() if re.search(pattern, word)), None)
