"""Blocks that move a weight's elements to an output unchanged, so that every bit shows."""

import numpy as np

from ort_roundtrip.generate.dtypes import DTYPES, FLOATS, revealing_values
from ort_roundtrip.generate.holders import tensor
from ort_roundtrip.generate.registry import block
from ort_roundtrip.generate.scope import COLUMNS, Result
from ort_roundtrip.generate.site import Site

_NATIVE = tuple(name for name, kind in DTYPES.items() if kind.native)
_MOST_INDICES = 4096


@block(dtypes=(*_NATIVE, *["string"] * 3, "bfloat16"), share=3, flat=(False, True))
def gather(site: Site, flat: bool) -> Result:
    site.spare_rows()
    is_flat = flat and 0 < site.elements <= _MOST_INDICES
    entries, *width = (site.elements,) if is_flat else site.matrix_shape()
    table = site.weight(entries, *width, revealing=True)
    # Each row of x picks every entry once, starting from a place that depends on the row.
    start = site.op("Abs", site.input(1, "int64"))
    ids = site.op(
        "Mod", site.op("Add", start, site.constant(range(entries))), site.constant(entries)
    )
    return _visible(site, site.per_row(site.op("Gather", table, ids), entries, *width))


@block(
    dtypes=(*_NATIVE, "string", "string", "bfloat16", "float8e4m3", "float8e5m2"),
    share=2,
    rank=(1, 2, 0),
    direct=(False, True),
)
def passthrough(site: Site, rank: int, direct: bool) -> Result:
    """A weight that depends on no input, so the optimizer can fold all of it."""
    shape = [(), (site.elements,), site.matrix_shape()][rank]
    weight = site.weight(*shape, revealing=True)
    held = site.block
    # A graph returns only its own dense tensors, and each of them once.
    if not direct or held.captured or held.role == "output" or held.holder.startswith("sparse"):
        weight = site.op("Identity", weight)
    return _visible(site, Result(weight, site.dtype, shape))


def _visible(site: Site, result: Result) -> Result:
    """Bodies have no kernels to return the types that numpy lacks, and float32 holds them all."""
    if DTYPES[result.dtype].native or site.scope.parent is None:
        return result
    return result._replace(name=site.cast(result.name, "float32"), dtype="float32")


@block(dtypes=(*FLOATS, "int64", "int32", "int8", "bool"), weight_first=(False, True))
def concat(site: Site, weight_first: bool) -> Result:
    parts = [site.input(), site.weight(site.elements // COLUMNS, COLUMNS, revealing=True)]
    joined = site.op("Concat", *(parts[::-1] if weight_first else parts), axis=0)
    return Result(joined, site.dtype, (None, COLUMNS))


@block(dtypes=("bool",))
def mask(site: Site) -> Result:
    site.spare_rows()
    column = site.input(1, "float32")
    condition = site.weight(site.elements, revealing=True)
    y = site.op("Where", condition, column, site.op("Neg", column))
    return site.per_row(y, site.elements, dtype="float32")


@block(dtypes=("int64", "int32"), op=("Gather", "GatherND", "Shape"))
def index(site: Site, op: str) -> Result:
    """The weight is the indices: into the input, or into its shape."""
    count = min(site.elements, _MOST_INDICES)
    indices = site.rng.integers(0, 2 if op == "Shape" else COLUMNS, count)
    if op == "GatherND":
        picked = site.op(op, site.op("Transpose", site.x), site.main(indices.reshape(count, 1)))
        return Result(picked, "float32", (count, site.rows))
    weight = site.main(indices.astype(site.dtype))
    if op == "Shape":
        return Result(site.op("Gather", site.op("Shape", site.x), weight), "int64", (count,))
    return site.per_row(site.op(op, site.x, weight, axis=1), count, dtype="float32")


@block(dtypes=(*FLOATS, "int64", "int32", "uint8", "bool"), sized=False)
def fill(site: Site) -> Result:
    """The weight is an attribute of ConstantOfShape."""
    value = tensor("", revealing_values(site.rng, (1,), site.dtype), site.block.encoding)
    return site.per_row(site.op("ConstantOfShape", site.op("Shape", site.x), value=value), COLUMNS)


@block(dtypes=("int64", "float64", "string"))
def label_encoder(site: Site) -> Result:
    """The weights are attributes that a kernel reads when the session starts."""
    site.require_opset(19)
    count, encoding = min(max(site.elements, 1), _MOST_INDICES), site.block.encoding
    y = site.op(
        "ai.onnx.ml.LabelEncoder",
        site.input(dtype="int64"),
        keys_tensor=tensor("", np.arange(count, dtype=np.int64)[::-1] - 3, encoding),
        values_tensor=tensor("", revealing_values(site.rng, (count,), site.dtype), encoding),
        default_tensor=tensor("", revealing_values(site.rng, (1,), site.dtype), encoding),
    )
    return site.per_row(y, COLUMNS)
