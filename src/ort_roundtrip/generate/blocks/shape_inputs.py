"""Blocks whose weight is a shape, a list of sizes or a list of axes."""

import numpy as np

from ort_roundtrip.generate.registry import block
from ort_roundtrip.generate.scope import COLUMNS, Result
from ort_roundtrip.generate.site import Site


@block(
    sized=False,
    share=2,
    op=("Reshape", "Split", "Expand", "Tile", "Pad", "Slice", "Unsqueeze", "ConstantOfShape"),
    # 16 entries make 128 bytes, from where ORT keeps a tensor outside the graph.
    entries=(4, 16, 16, 15, 20),
    folded=(False, False, True),
)
def shape_input(site: Site, op: str, entries: int, folded: bool) -> Result | list[Result]:
    def operand(values: list[int]) -> str:
        weight = site.main(np.array(values, np.int64))
        return site.op("Abs", weight) if folded else weight

    def raised(rank: int) -> str:
        return site.op("Unsqueeze", site.x, site.constant(range(2, rank))) if rank > 2 else site.x

    ones = [1] * (entries - 2)
    if op == "Split":
        sizes = [COLUMNS - entries + 1, 1, *ones]
        parts = site.scope.ops(op, entries, site.x, operand(sizes), axis=1)
        return [site.per_row(parts[i], sizes[i]) for i in (0, -1)]
    rank = entries
    if op == "Reshape":
        y = site.op(op, site.x, operand([0, COLUMNS, *ones]))
    elif op == "Expand":
        y = site.op(op, site.x, operand([2, *ones, 1]))
    elif op == "Tile":
        y = site.op(op, raised(rank), operand([2, *ones, 1]))
    elif op == "Pad":
        rank = entries // 2
        y = site.op(op, raised(rank), operand([0, 1] + [0] * (2 * rank - 2)))
    elif op == "Slice":
        y = site.op(op, raised(rank), operand([0] * rank), site.constant([3, 5, *ones]))
    elif op == "Unsqueeze":
        rank = entries + 2
        y = site.op(op, site.x, operand(list(range(entries))))
    else:
        y = site.op("Add", site.op(op, operand([2, *ones, 1])), site.x)
    return Result(y, "float32", (None,) * rank)


@block(
    sized=False,
    share=2,
    first=("infer", "copy", "flatten", "computed"),
    second=("copy", "infer", "infer", "computed", "rows-last", "rows-last", "literal-zero", None),
    third=(None, None, None, "copy", "infer"),
)
def reshapes(site: Site, first: str, second: str | None, third: str | None) -> Result:
    """A chain of Reshapes, with each of the meanings that 0 and -1 have in a shape."""
    y, rank = site.x, 2
    for style in filter(None, (first, second, third)):
        y, rank = _reshaped(site, y, rank, style)
    return Result(y, "float32", (None,) * rank)


def _reshaped(site: Site, y: str, rank: int, style: str) -> tuple[str, int]:
    if style == "flatten":
        return site.op("Reshape", y, site.constant([-1])), 1
    if style == "infer":
        return site.op("Reshape", y, site.constant([4, 8, -1])), 3
    if style == "copy":
        return site.op("Reshape", y, site.constant([0] * rank + [1])), rank + 1
    # With allowzero a 0 means 0, which a computed shape holds when there are no rows.
    site.require_opset(14)
    rows = site.op("Unsqueeze", site.row_count(), site.constant([0]))
    if style in ("computed", "rows-last"):
        parts = [rows, site.constant([2, 16])]
        shape = site.op("Concat", *(parts if style == "computed" else parts[::-1]), axis=0)
        return site.op("Reshape", y, shape, allowzero=1), 3
    # The shape is all zeros for an empty input, and the input's own shape otherwise.
    factor = site.op("Min", rows, site.constant([1]))
    shape = site.op("Mul", site.op("Shape", site.x), factor)
    return site.op("Reshape", y, shape, allowzero=1), 2
