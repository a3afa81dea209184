"""Ways to read a count from a shape, and to work on it before an operator takes it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ort_roundtrip.generate.site import Site


class Count(NamedTuple):
    """An int64 of 0 or more. It keeps its rank until an operator needs the other one."""

    name: str
    is_vector: bool = False
    # What is certain whatever the input's shape: it is 1 or more, and it is 32 or less.
    is_positive: bool = False
    is_small: bool = False

    def vector(self, site: Site) -> str:
        return self.name if self.is_vector else site.op("Unsqueeze", self.name, site.constant([0]))

    def scalar(self, site: Site) -> str:
        return site.op("Squeeze", self.name, site.constant([0])) if self.is_vector else self.name

    def beside(self, site: Site, other: int) -> str:
        return site.op("Concat", self.vector(site), site.constant([other]), axis=0)

    def apply(self, site: Site, op_type: str, operand: int) -> "Count":
        value = site.constant([operand] if self.is_vector else operand)
        return Count(site.op(op_type, self.name, value), self.is_vector)

    def positive(self, site: Site) -> "Count":
        return self if self.is_positive else _add(site, self)


def _shape(site: Site, **bounds: int) -> str:
    if bounds:
        site.require_opset(15)
    return site.op("Shape", site.x, **bounds)


def _rows(site: Site, index: object) -> str:
    return site.op("Gather", _shape(site), site.constant(index))


def _columns(name: str, is_vector: bool) -> Count:
    return Count(name, is_vector, is_positive=True, is_small=True)


def _slice(site: Site, start: int, end: int) -> str:
    return site.op("Slice", _shape(site), site.constant([start]), site.constant([end]))


SOURCES: dict[str, Callable[[Site], Count]] = {
    "rows": lambda s: Count(s.row_count()),
    "rows-vector": lambda s: Count(_rows(s, [0]), True),
    "rows-negative-index": lambda s: Count(_rows(s, -2)),
    "rows-matrix-index": lambda s: Count(s.op("Squeeze", _rows(s, [[0]]))),
    "rows-slice": lambda s: Count(_slice(s, 0, 1), True),
    "rows-shape-end": lambda s: Count(_shape(s, end=1), True),
    "columns": lambda s: _columns(_rows(s, 1), False),
    "columns-vector": lambda s: _columns(_rows(s, [-1]), True),
    "columns-slice": lambda s: _columns(_slice(s, -1, 2), True),
    "columns-shape-start": lambda s: _columns(_shape(s, start=-1), True),
    "size": lambda s: Count(s.op("Div", s.op("Size", s.x), s.constant(16))),
    "size-of-column": lambda s: Count(s.op("Size", s.op("Gather", s.x, s.constant(0), axis=1))),
    "rank": lambda s: Count(s.op("Size", _shape(s)), False, True, True),
    "product": lambda s: Count(s.op("Div", s.op("ReduceProd", _shape(s)), s.constant(32)), True),
    "constant": lambda s: Count(s.main(np.array(3, np.int64)), False, True, True),
}


def _add(site: Site, count: Count) -> Count:
    return count.apply(site, "Add", 1)._replace(is_positive=True)


def _same(count: Count, name: str) -> Count:
    return count._replace(name=name)


def _other(count: Count, name: str) -> Count:
    return Count(name, count.is_vector)


def _negated(site: Site, count: Count) -> Count:
    return _other(count, site.op("Sub", site.constant(0), count.name))


def _flip(site: Site, count: Count) -> Count:
    name = site.op("Squeeze", count.name) if count.is_vector else count.vector(site)
    return count._replace(name=name, is_vector=not count.is_vector)


def _through_float(site: Site, count: Count) -> Count:
    scaled = site.op("Mul", site.cast(count.name, "float32"), site.constant(1.5, "float32"))
    return _other(count, site.cast(scaled, "int64"))


def _where(site: Site, count: Count) -> Count:
    is_one = count.apply(site, "Equal", 1).name
    return _same(count, site.op("Where", is_one, site.constant(4), count.name))


def _broadcast(site: Site, count: Count) -> Count:
    both = site.op("Mul", count.name, site.constant([1, 2]))
    return Count(site.op("Gather", both, site.constant(1)), is_positive=count.is_positive)


LINKS: dict[str | None, Callable[[Site, Count], Count]] = {
    None: lambda s, n: n,
    "add": _add,
    "add-rows": lambda s, n: _other(n, s.op("Add", n.name, s.row_count())),
    "sub": lambda s, n: _same(n, n.apply(s, "Add", 3).apply(s, "Sub", 3).name),
    "negate": lambda s, n: _same(n, s.op("Abs", _negated(s, n).name)),
    "mul": lambda s, n: n.apply(s, "Mul", 2)._replace(is_positive=n.is_positive),
    "div": lambda s, n: n.apply(s, "Div", 2),
    "div-negative": lambda s, n: _negated(s, n).apply(s, "Div", -2),
    "mod": lambda s, n: n.apply(s, "Mod", 3),
    "int32": lambda s, n: _same(n, s.cast(s.cast(n.name, "int32"), "int64")),
    "bool": lambda s, n: _same(n, s.cast(s.cast(n.name, "bool"), "int64")),
    "float": _through_float,
    "identity": lambda s, n: _same(n, s.op("Identity", n.name)),
    "flip": _flip,
    "broadcast": _broadcast,
    "pair": lambda s, n: Count(s.op("Gather", n.beside(s, 7), s.constant(0))),
    "where": _where,
    "size": lambda s, n: Count(s.op("Size", s.op("ConstantOfShape", n.vector(s)))),
}
