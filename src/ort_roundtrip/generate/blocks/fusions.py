"""Patterns that the optimizer fuses, folds or removes, which makes it read and write weights."""

import math

from ort_roundtrip.generate.registry import block
from ort_roundtrip.generate.scope import COLUMNS, Result
from ort_roundtrip.generate.site import Site

_DTYPES = ("float32", "float32", "float16")


@block(
    dtypes=_DTYPES,
    share=2,
    weight_op=(None, "Transpose", "Cast", "Add", "Reshape", "Identity", "Concat"),
    after=(None, "Add", "Add+Relu", "Mul", "Div", "twice"),
)
def folded_matmul(site: Site, weight_op: str | None, after: str | None) -> Result:
    """A MatMul whose weight is computed from constants, and whose result invites a fusion."""
    inner, outer = site.matrix_shape()
    outer = max(outer, 1)
    if weight_op == "Transpose":
        weight = site.op("Transpose", site.weight(outer, inner))
    elif weight_op == "Reshape":
        weight = site.op("Reshape", site.weight(inner * outer), site.constant([inner, outer]))
    else:
        weight = site.weight(inner, outer)
    if weight_op == "Cast":
        weight = site.cast(site.cast(weight, "float64"), site.dtype)
    elif weight_op == "Add":
        weight = site.op("Add", weight, site.random(outer))
    elif weight_op == "Identity":
        weight = site.op("Identity", weight)
    elif weight_op == "Concat":
        weight, outer = site.op("Concat", weight, site.random(inner, 3), axis=1), outer + 3
    x = site.input(inner)
    y = site.op("MatMul", x, weight)
    if after in ("Add", "Add+Relu"):
        y = site.op("Add", y, site.random(outer))
    if after == "Add+Relu":
        y = site.op("Relu", y)
    elif after in ("Mul", "Div"):
        y = site.op(after, y, site.constant(2, site.dtype))
    elif after == "twice":
        y = site.op("Add", y, site.op("MatMul", x, weight))
    return site.per_row(y, outer)


@block(
    dtypes=_DTYPES, sized=False, pattern=("gelu", "quick-gelu", "layer-norm", "rms-norm", "softmax")
)
def spelled_out(site: Site, pattern: str) -> Result:
    """An operator written as its formula, after a bias, as exporters write it."""

    def number(value: float) -> str:
        return site.constant(value, site.dtype)

    op = site.op
    x = op("Add", site.input(), site.weight(COLUMNS))
    if pattern == "gelu":
        curve = op("Add", op("Erf", op("Div", x, number(math.sqrt(2)))), number(1))
        y = op("Mul", op("Mul", x, curve), number(0.5))
    elif pattern == "quick-gelu":
        y = op("Mul", x, op("Sigmoid", op("Mul", x, number(1.702))))
    elif pattern == "softmax":
        y = op("Softmax", op("Div", x, number(4)))
    else:
        if pattern == "layer-norm":
            x = op("Sub", x, site.reduce("ReduceMean", x, [-1]))
        variance = site.reduce("ReduceMean", op("Pow", x, number(2)), [-1])
        y = op("Div", x, op("Sqrt", op("Add", variance, number(1e-3))))
        y = op("Mul", y, site.random(COLUMNS))
        if pattern == "layer-norm":
            y = op("Add", y, site.random(COLUMNS))
    return site.per_row(y, COLUMNS, scale=4)


@block(
    dtypes=_DTYPES,
    sized=False,
    pattern=("add-zero", "mul-one", "relu-clip", "dropout", "transposes", "gathers", "expand"),
)
def redundant(site: Site, pattern: str) -> Result:
    """Nodes that the optimizer removes, once it has looked at their constants."""
    op, dtype = site.op, site.dtype
    y = op("Neg", site.input())
    if pattern == "add-zero":
        y = op("Add", y, site.constant(0, dtype))
    elif pattern == "mul-one":
        y = op("Mul", site.constant([1], dtype), y)
    elif pattern == "relu-clip":
        y = op("Clip", op("Relu", y), site.constant(-1, dtype), site.constant(2, dtype))
    elif pattern == "dropout":
        y = op("Dropout", y, site.constant(0.5, "float32"), site.constant(False, "bool"))
    elif pattern == "transposes":
        flipped = op("Add", op("Transpose", y, perm=[1, 0]), site.random(COLUMNS, 1))
        y = op("Transpose", flipped, perm=[1, 0])
    elif pattern == "gathers":
        halves = op("Reshape", y, site.constant([0, 2, COLUMNS // 2]))
        y = op("Concat", *(op("Gather", halves, site.constant(i), axis=1) for i in (1, 0)), axis=1)
    else:
        y = op("Expand", y, site.constant([1, COLUMNS]))
    return site.per_row(op("Add", y, site.weight(COLUMNS)), COLUMNS)
