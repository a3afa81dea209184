"""Blocks that compute with a weight."""

import numpy as np

from ort_roundtrip.generate.dtypes import FLOATS
from ort_roundtrip.generate.registry import block
from ort_roundtrip.generate.scope import COLUMNS, Result
from ort_roundtrip.generate.site import Site


@block(dtypes=("float32", *FLOATS, "int32", "int64"), share=3, weight_side=("right", "left"))
def matmul(site: Site, weight_side: str) -> Result:
    inner, outer = site.matrix_shape()
    x = site.input(inner)
    if weight_side == "right":
        return site.per_row(site.op("MatMul", x, site.weight(inner, outer)), outer)
    product = site.op("MatMul", site.weight(outer, inner), site.op("Transpose", x))
    return Result(product, site.dtype, (outer, site.rows))


@block(
    dtypes=("float32", *FLOATS), transposed=(False, True), bias=(False, True), relu=(False, True)
)
def gemm(site: Site, transposed: bool, bias: bool, relu: bool) -> Result:
    inner, outer = site.matrix_shape()
    weight = site.weight(outer, inner) if transposed else site.weight(inner, outer)
    biases = [site.random(outer)] if bias else []
    y = site.op("Gemm", site.input(inner), weight, *biases, transB=int(transposed))
    if relu:
        site.require_opset(14)
    return site.per_row(site.op("Relu", y) if relu else y, outer)


@block(
    dtypes=("float32", "float32", "float16"),
    op=("Conv", "Conv", "ConvTranspose"),
    bias=(False, True),
    before=(None, "Pad"),
    after=(None, "Relu", "BatchNormalization", "Add", "Mul"),
)
def conv(site: Site, op: str, bias: bool, before: str | None, after: str | None) -> Result:
    site.spare_rows()
    channels = max(site.elements // 32, 1)
    image = site.op("Reshape", site.input(), site.constant([0, 8, 2, 2]))
    if before:
        image = site.op("Pad", image, site.constant([0, 0, 1, 1, 0, 0, 0, 0]))
    weight = site.weight(*((channels, 8) if op == "Conv" else (8, channels)), 2, 2)
    y = site.op(op, image, weight, *([site.random(channels)] if bias else []))
    if after == "BatchNormalization":
        y = _batch_normalized(site, y, site.random(channels), channels)
    elif after:
        y = site.op(after, y, *([] if after == "Relu" else [site.random(channels, 1, 1)]))
    return site.per_row(y, channels, None, None, scale=32 * (after == "BatchNormalization"))


def _batch_normalized(site: Site, x: str, scale: str, channels: int) -> str:
    variance = site.constant(site.rng.integers(1, 5, channels), site.dtype)
    return site.op(
        "BatchNormalization", x, scale, site.random(channels), site.random(channels), variance
    )


@block(
    dtypes=("float32", "float32", "float16"), sized=False, op=("layer", "batch", "instance", "rms")
)
def normalization(site: Site, op: str) -> Result:
    x = site.input()
    if op == "instance":
        groups = site.op("Reshape", x, site.constant([0, 2, COLUMNS // 2]))
        y = site.op("InstanceNormalization", groups, site.weight(2), site.random(2))
        return site.per_row(y, 2, COLUMNS // 2, scale=4)
    scale = site.weight(COLUMNS)
    if op == "batch":
        y = _batch_normalized(site, x, scale, COLUMNS)
    elif op == "rms" and site.opset >= 23:
        y = site.op("RMSNormalization", x, scale)
    else:
        site.require_opset(17)
        y = site.op("LayerNormalization", x, scale, site.random(COLUMNS))
    return site.per_row(y, COLUMNS, scale=4)


@block(
    dtypes=("float32", *FLOATS, "int32", "int64"),
    share=2,
    op=("Add", "Mul", "Sub", "Max"),
    scalar=(False, False, True),
)
def elementwise(site: Site, op: str, scalar: bool) -> Result:
    if scalar:
        return site.per_row(site.op(op, site.input(), site.weight()), COLUMNS)
    site.spare_rows()
    if site.elements % COLUMNS == 0 and site.elements:
        depth = site.elements // COLUMNS
        y = site.op(op, site.input(), site.weight(depth, 1, COLUMNS))
        return Result(y, site.dtype, (depth, site.rows, COLUMNS))
    return site.per_row(site.op(op, site.input(1), site.weight(site.elements)), site.elements)


@block(op=("LSTM", "GRU"))
def recurrent(site: Site, op: str) -> Result:
    """An LSTM or a GRU, whose kernels pre-pack two weights."""
    gates = 4 if op == "LSTM" else 3
    hidden = min(max(site.elements // (gates * COLUMNS), 1), 64)
    # The rows are the batch: the kernels take an empty batch, but no empty sequence.
    steps = site.op("Unsqueeze", site.x, site.constant([0]))
    recurrence = site.rng.integers(-2, 3, (1, gates * hidden, hidden)) / 16
    y = site.op(
        op,
        site.op("Concat", steps, steps, axis=0),
        site.weight(1, gates * hidden, COLUMNS),
        site.constant(np.asarray(recurrence), "float32"),
        hidden_size=hidden,
    )
    return Result(y, "float32", (2, 1, site.rows, hidden), scale=1)
