"""Shape arithmetic: a value is read from a shape, worked on, and given to an operator.

ORT tries to know such values early, by constant folding and by data propagation. A mistake
in either gives a wrong shape, often only once a dimension has been fixed.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ort_roundtrip.generate.blocks.shape_values import LINKS, SOURCES, Count
from ort_roundtrip.generate.registry import EVERY, block
from ort_roundtrip.generate.scope import COLUMNS, Result
from ort_roundtrip.generate.site import Site


class _Consumer(NamedTuple):
    """Gives a float32 tensor of that rank."""

    rank: int
    build: Callable[[Site, Count], str]
    opset: int = 13


def _column_count(site: Site, count: Count) -> str:
    count = count.positive(site)
    return (count if count.is_small else count.apply(site, "Min", COLUMNS)).vector(site)


def _range(site: Site, start: str, limit: str, step: str) -> str:
    return site.cast(site.op("Range", start, limit, step), "float32")


def _up_to(site: Site, count: Count) -> str:
    return _range(site, site.constant(0), count.scalar(site), site.constant(1))


def _down_from(site: Site, count: Count) -> str:
    return _range(site, count.scalar(site), site.constant(-1), site.constant(-2))


def _in_steps_of(site: Site, count: Count) -> str:
    return _range(site, site.constant(0), site.constant(9), count.positive(site).scalar(site))


def _float_range(site: Site, count: Count) -> str:
    start, step = site.constant(0, "float32"), site.constant(0.5, "float32")
    return site.op("Range", start, site.cast(count.scalar(site), "float32"), step)


def _row(site: Site, length: int = 4) -> str:
    return site.constant(np.arange(length).reshape(1, length), "float32")


def _split(site: Site, count: Count) -> str:
    first = _column_count(site, count)
    sizes = site.op("Concat", first, site.op("Sub", site.constant([COLUMNS]), first), axis=0)
    return site.scope.ops("Split", 2, _row(site, COLUMNS), sizes, axis=1)[0]


def _reshape(site: Site, count: Count) -> str:
    count = count.positive(site)
    return site.op("Reshape", _up_to(site, count), count.beside(site, -1))


def _pad(site: Site, count: Count) -> str:
    pads = site.op("Concat", count.beside(site, 0), count.beside(site, 1), axis=0)
    return site.op("Pad", _row(site), pads)


def _one_hot(site: Site, count: Count) -> str:
    indices = site.op("Abs", site.input(dtype="int64"))
    return site.op("OneHot", indices, count.positive(site).name, site.constant([0, 1], "float32"))


def _sizes(site: Site, count: Count) -> str:
    # ONNX takes sizes of unknown length for none at all, and a body forgets captured shapes.
    length = site.op("Constant", value_ints=[2])
    return site.op("Reshape", count.positive(site).beside(site, 4), length)


def _window(site: Site, count: Count) -> str:
    return site.op("HannWindow", count.apply(site, "Add", 2).scalar(site))


_CONSUMERS = {
    "Cast": _Consumer(0, lambda s, n: s.cast(n.scalar(s), "float32")),
    "ConstantOfShape": _Consumer(2, lambda s, n: s.op("ConstantOfShape", n.beside(s, 3))),
    "ConstantOfShape-1d": _Consumer(1, lambda s, n: s.op("ConstantOfShape", n.vector(s))),
    "Expand": _Consumer(2, lambda s, n: s.op("Expand", _row(s), n.beside(s, 1))),
    "Expand-1d": _Consumer(1, lambda s, n: s.op("Expand", s.constant(2, "float32"), n.vector(s))),
    "Reshape": _Consumer(2, _reshape),
    "Range-limit": _Consumer(1, _up_to),
    "Range-start": _Consumer(1, _down_from),
    "Range-step": _Consumer(1, _in_steps_of),
    "Range-float": _Consumer(1, _float_range),
    "Tile": _Consumer(2, lambda s, n: s.op("Tile", _row(s), n.beside(s, 1))),
    "Tile-1d": _Consumer(1, lambda s, n: s.op("Tile", s.constant([1, 2], "float32"), n.vector(s))),
    "Slice-end": _Consumer(2, lambda s, n: s.op("Slice", s.x, s.constant([0]), n.vector(s))),
    "Slice-start": _Consumer(2, lambda s, n: s.op("Slice", s.x, n.vector(s), s.constant([2**62]))),
    "TopK": _Consumer(2, lambda s, n: s.scope.ops("TopK", 2, s.x, _column_count(s, n))[0]),
    "Split": _Consumer(2, _split),
    "Pad": _Consumer(2, _pad),
    "OneHot": _Consumer(3, _one_hot),
    "Resize": _Consumer(2, lambda s, n: s.op("Resize", _row(s), "", "", _sizes(s, n))),
    "Trilu": _Consumer(2, lambda s, n: s.op("Trilu", s.x, n.scalar(s)), opset=14),
    "HannWindow": _Consumer(1, _window, opset=17),
    "CenterCropPad": _Consumer(2, lambda s, n: s.op("CenterCropPad", _row(s), _sizes(s, n)), 18),
}


def _measured(site: Site, result: Result) -> list[Result]:
    """Reading a result's shape turns a wrongly inferred one into a wrong value."""
    return [result, Result(site.op("Shape", result.name), "int64", (len(result.shape),))]


@block(
    sized=False,
    share=4,
    source=tuple(SOURCES),
    first=(*[None] * 12, *LINKS),
    second=(*[None] * 36, *LINKS),
    # A fault here needs one source, one chain and one consumer, which is rare unless one block
    # can try every consumer.
    consumer=(*_CONSUMERS, *[EVERY] * 12),
)
def count(
    site: Site, source: str, first: str | None, second: str | None, consumer: str
) -> list[Result]:
    number = LINKS[second](site, LINKS[first](site, SOURCES[source](site)))
    available = [name for name, each in _CONSUMERS.items() if each.opset <= site.opset]
    if consumer == EVERY:
        # One kernel's trouble with an empty input would otherwise hide what all the others do.
        site = replace(site, x=site.random(1, COLUMNS))
    results = []
    for name in available if consumer == EVERY else [consumer]:
        rank, build, opset = _CONSUMERS[name]
        site.require_opset(opset)
        result = Result(build(site, number), "float32", (None,) * rank, float(name == "HannWindow"))
        results += _measured(site, result)
    return results


# Each gives another shape of rank 2.
_SHAPE_LINKS: dict[str | None, Callable[[Site, str], str]] = {
    None: lambda s, shape: shape,
    "add": lambda s, shape: s.op("Add", shape, s.constant([1, 2])),
    "add-scalar": lambda s, shape: s.op("Add", s.constant(1), shape),
    "mul": lambda s, shape: s.op("Mul", shape, s.constant([2])),
    "div": lambda s, shape: s.op("Div", shape, s.constant([1, 4])),
    "swap": lambda s, shape: s.op("Gather", shape, s.constant([1, 0])),
    "repeat": lambda s, shape: s.op("Gather", shape, s.constant([-2, 0])),
    "reverse": lambda s, shape: s.op("Slice", shape, *(s.constant([n]) for n in (-1, -9, 0, -1))),
    "int32": lambda s, shape: s.cast(s.cast(shape, "int32"), "int64"),
    "matrix": lambda s, shape: s.op("Squeeze", s.op("Unsqueeze", shape, s.constant([1]))),
    "max": lambda s, shape: s.op("Max", shape, s.constant([2, 2])),
}


@block(sized=False, share=2, first=tuple(_SHAPE_LINKS), second=(*[None] * 9, *_SHAPE_LINKS))
def whole_shape(site: Site, first: str | None, second: str | None) -> list[Result]:
    shape = _SHAPE_LINKS[second](site, _SHAPE_LINKS[first](site, site.op("Shape", site.x)))
    one = site.constant([[1]], "float32")
    made = [
        site.op("ConstantOfShape", shape),
        *(site.op(op, one, shape) for op in ("Expand", "Tile")),
    ]
    return [each for y in made for each in _measured(site, Result(y, "float32", (None, None)))]
