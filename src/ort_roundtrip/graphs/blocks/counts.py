"""Shape arithmetic: a count is read from a shape, worked on, and given to an operator.

ORT tries to know such values early, by constant folding and by data propagation. A mistake
in either gives a wrong shape, often only once a dimension has been fixed.
"""

from collections.abc import Callable

import numpy as np

from ort_roundtrip.graphs.registry import block
from ort_roundtrip.graphs.scope import COLUMNS, Result
from ort_roundtrip.graphs.site import Site


def _vector(site: Site, count: str) -> str:
    return site.op("Unsqueeze", count, site.constant([0]))


def _scalar(site: Site, vector: str) -> str:
    return site.op("Squeeze", vector, site.constant([0]))


def _shape(site: Site) -> str:
    return site.op("Shape", site.x)


def _shape_range(site: Site, **bounds: int) -> str:
    site.require_opset(15)
    return site.op("Shape", site.x, **bounds)


def _pair(site: Site, count: str, other: int) -> str:
    return site.op("Concat", _vector(site, count), site.constant([other]), axis=0)


def _at_least_one(site: Site, count: str) -> str:
    return site.op("Add", count, site.constant(1))


def _column_count(site: Site, count: str) -> str:
    return site.op("Min", _at_least_one(site, count), site.constant(COLUMNS))


# Each gives an int64 scalar of 0 or more.
_SOURCES: dict[str, Callable[[Site], str]] = {
    "rows": Site.row_count,
    "columns": lambda s: s.op("Gather", _shape(s), s.constant(1)),
    "negative-index": lambda s: s.op("Gather", _shape(s), s.constant(-2)),
    "vector-index": lambda s: _scalar(s, s.op("Gather", _shape(s), s.constant([0]))),
    "matrix-index": lambda s: s.op("Squeeze", s.op("Gather", _shape(s), s.constant([[0]]))),
    "slice": lambda s: _scalar(s, s.op("Slice", _shape(s), s.constant([0]), s.constant([1]))),
    "shape-end": lambda s: _scalar(s, _shape_range(s, end=1)),
    "shape-start": lambda s: _scalar(s, _shape_range(s, start=-1)),
    "size": lambda s: s.op("Div", s.op("Size", s.x), s.constant(16)),
    "rank": lambda s: s.op("Size", _shape(s)),
    "size-of-slice": lambda s: s.op("Size", s.op("Gather", s.x, s.constant(0), axis=1)),
    "product": lambda s: s.op("Div", s.op("ReduceProd", _shape(s), keepdims=0), s.constant(32)),
    "constant": lambda s: s.main(np.array(3, np.int64)),
}

# Each takes such a scalar and gives another.
_LINKS: dict[str | None, Callable[[Site, str], str]] = {
    None: lambda s, n: n,
    "add": lambda s, n: s.op("Add", n, s.constant(2)),
    "add-rows": lambda s, n: s.op("Add", n, s.row_count()),
    "sub": lambda s, n: s.op("Sub", s.op("Add", n, s.constant(3)), s.constant(1)),
    "negate": lambda s, n: s.op("Abs", s.op("Sub", s.constant(1), n)),
    "mul": lambda s, n: s.op("Mul", n, s.constant(2)),
    "div": lambda s, n: s.op("Div", n, s.constant(2)),
    "div-negative": lambda s, n: s.op("Div", s.op("Sub", s.constant(0), n), s.constant(-2)),
    "mod": lambda s, n: s.op("Mod", n, s.constant(3)),
    "int32": lambda s, n: s.cast(s.cast(n, "int32"), "int64"),
    "bool": lambda s, n: s.cast(s.cast(n, "bool"), "int64"),
    "float": lambda s, n: s.cast(
        s.op("Mul", s.cast(n, "float32"), s.constant(1.5, "float32")), "int64"
    ),
    "identity": lambda s, n: s.op("Identity", n),
    "vector": lambda s, n: s.op("Squeeze", _vector(s, n)),
    "vector-add": lambda s, n: _scalar(s, s.op("Add", _vector(s, n), s.constant([1]))),
    "broadcast": lambda s, n: s.op("Gather", s.op("Mul", n, s.constant([1, 2])), s.constant(1)),
    "pair": lambda s, n: s.op("Gather", _pair(s, n, 7), s.constant(0)),
    "where": lambda s, n: s.op("Where", s.op("Equal", n, s.constant(1)), s.constant(4), n),
    "reshaped": lambda s, n: s.op("Size", s.op("ConstantOfShape", _vector(s, n))),
}


def _range(site: Site, start: str, limit: str, step: int) -> str:
    return site.cast(site.op("Range", start, limit, site.constant(step)), "float32")


def _top_k(site: Site, k: str) -> str:
    return site.scope.ops("TopK", 2, site.x, k)[0]


def _split(site: Site, count: str) -> str:
    first = _vector(site, _column_count(site, count))
    sizes = site.op("Concat", first, site.op("Sub", site.constant([COLUMNS]), first), axis=0)
    return site.scope.ops("Split", 2, site.x, sizes, axis=1)[0]


def _since(opset: int, site: Site, op_type: str, *inputs: str, **attributes: object) -> str:
    site.require_opset(opset)
    return site.op(op_type, *inputs, **attributes)


def _ones(site: Site) -> str:
    return site.constant(np.ones((1, 4)), "float32")


def _reshape(site: Site, count: str) -> str:
    length = _at_least_one(site, count)
    return site.op("Reshape", _range(site, site.constant(0), length, 1), _pair(site, length, -1))


def _pad(site: Site, count: str) -> str:
    pads = site.op("Concat", _pair(site, count, 0), _pair(site, count, 1), axis=0)
    return site.op("Pad", _ones(site), pads)


def _one_hot(site: Site, count: str) -> str:
    indices = site.op("Abs", site.input(dtype="int64"))
    return site.op("OneHot", indices, _at_least_one(site, count), site.constant([0, 1], "float32"))


def _sizes(site: Site, count: str) -> str:
    # ONNX takes sizes of unknown length for none at all, and a body forgets captured shapes.
    length = site.op("Constant", value_ints=[2])
    return site.op("Reshape", _pair(site, _at_least_one(site, count), 4), length)


# Each gives a float32 tensor of the stated rank.
_CONSUMERS: dict[str, tuple[int, Callable[[Site, str], str]]] = {
    "Cast": (0, lambda s, n: s.cast(n, "float32")),
    "ConstantOfShape": (2, lambda s, n: s.op("ConstantOfShape", _pair(s, n, 3))),
    "ConstantOfShape-1d": (1, lambda s, n: s.op("ConstantOfShape", _vector(s, n))),
    "Expand": (2, lambda s, n: s.op("Expand", _ones(s), _pair(s, n, 1))),
    "Expand-1d": (1, lambda s, n: s.op("Expand", s.constant(2, "float32"), _vector(s, n))),
    "Reshape": (2, _reshape),
    "Range-limit": (1, lambda s, n: _range(s, s.constant(0), n, 1)),
    "Range-start": (1, lambda s, n: _range(s, n, s.constant(-1), -2)),
    "Tile": (2, lambda s, n: s.op("Tile", s.x, _pair(s, n, 1))),
    "Slice-end": (2, lambda s, n: s.op("Slice", s.x, s.constant([0]), _vector(s, n))),
    "Slice-start": (2, lambda s, n: s.op("Slice", s.x, _vector(s, n), s.constant([2**63 - 1]))),
    "TopK": (2, lambda s, n: _top_k(s, _vector(s, _column_count(s, n)))),
    "TopK-columns": (2, lambda s, n: _top_k(s, s.op("Gather", _shape(s), s.constant([1])))),
    "Split": (2, _split),
    "Pad": (2, _pad),
    "OneHot": (3, _one_hot),
    "Resize": (2, lambda s, n: s.op("Resize", _ones(s), "", "", _sizes(s, n))),
    "Trilu": (2, lambda s, n: _since(14, s, "Trilu", s.x, n)),
    "HannWindow": (1, lambda s, n: _since(17, s, "HannWindow", s.op("Add", n, s.constant(2)))),
    "CenterCropPad": (2, lambda s, n: _since(18, s, "CenterCropPad", _ones(s), _sizes(s, n))),
}


@block(
    sized=False,
    share=5,
    source=tuple(_SOURCES),
    first=(None, None, None, *_LINKS),
    second=(*[None] * len(_LINKS), *_LINKS),
    consumer=tuple(_CONSUMERS),
    # Reading the result's shape makes a wrongly inferred one into a wrong value.
    measured=(False, True),
)
def count(
    site: Site, source: str, first: str | None, second: str | None, consumer: str, measured: bool
) -> list[Result]:
    number = _LINKS[second](site, _LINKS[first](site, _SOURCES[source](site)))
    rank, consume = _CONSUMERS[consumer]
    y = consume(site, number)
    results = [Result(y, "float32", (None,) * rank, exact=consumer != "HannWindow")]
    return [*results, Result(site.op("Shape", y), "int64", (rank,))] if measured else results
