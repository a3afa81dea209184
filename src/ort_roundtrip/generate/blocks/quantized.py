"""Blocks with quantized weights.

Scales are powers of two and activations are -1, 0 or 1, so that a kernel which quantizes its
activations loses nothing, and the usual tolerance holds.
"""

import numpy as np

from ort_roundtrip.generate.registry import block
from ort_roundtrip.generate.scope import COLUMNS, Result
from ort_roundtrip.generate.site import Site

_BLOCK = 16


def _scales(site: Site, *shape: int) -> str:
    return site.constant(2.0 ** site.rng.integers(-2, 1, shape), "float32")


@block(
    dtypes=("int8", "uint8", "int4", "int4", "int4", "uint4", "uint4", "float8e4m3", "float8e5m2"),
    share=3,
    scales=("tensor", "axis", "block", "block", "block"),
    zero_point=(False, True),
    consumer=("MatMul", "MatMul", "MatMul", "Gemm", None),
)
def dequantize(site: Site, scales: str, zero_point: bool, consumer: str | None) -> Result:
    inner, outer = site.matrix_shape()
    outer = max(outer, 1)
    shape: tuple[int, ...] = ()
    attributes = {}
    if scales == "axis":
        shape, attributes = (outer,), {"axis": 1}
    elif scales == "block":
        site.require_opset(21)
        shape, attributes = (-(-inner // _BLOCK), outer), {"axis": 0, "block_size": _BLOCK}
    is_float = site.dtype.startswith("float")
    inputs = [site.weight(inner, outer, revealing=not is_float), _scales(site, *shape)]
    if zero_point:
        inputs.append(
            site.constant(np.zeros(shape), site.dtype) if is_float else site.random(*shape)
        )
    weight = site.op("DequantizeLinear", *inputs, **attributes)
    if consumer is None:
        return Result(weight, "float32", (inner, outer))
    x = site.op("Sign", site.input(inner, "float32"))
    return site.per_row(site.op(consumer, x, weight), outer, dtype="float32", scale=32)


@block(dtypes=("int8", "uint8"), form=("MatMulInteger", "rescaled", "QLinearMatMul", "QDQ"))
def integer_matmul(site: Site, form: str) -> Result:
    inner, outer = site.matrix_shape()
    outer = max(outer, 1)
    weight = site.weight(inner, outer)
    one, middle = site.constant(1, "float32"), site.constant(128, "uint8")
    x = site.op("QuantizeLinear", site.input(inner, "float32"), one, middle)
    zero = site.constant(1, site.dtype)
    if form in ("MatMulInteger", "rescaled"):
        y = site.op("MatMulInteger", x, weight, middle, zero)
        if form == "MatMulInteger":
            return site.per_row(y, outer, dtype="int32")
        y = site.op("Mul", site.cast(y, "float32"), site.op("Mul", one, _scales(site)))
    elif form == "QLinearMatMul":
        y = site.op(form, x, one, middle, weight, one, zero, one, middle)
        return site.per_row(y, outer, dtype="uint8")
    else:
        x = site.op("DequantizeLinear", x, one, middle)
        y = site.op("MatMul", x, site.op("DequantizeLinear", weight, one, zero))
        y = site.op("DequantizeLinear", site.op("QuantizeLinear", y, one, middle), one, middle)
    return site.per_row(y, outer, dtype="float32")


@block(dtypes=("uint8",), accuracy_level=(0, 4), zero_point=(False, True))
def matmul_nbits(site: Site, accuracy_level: int, zero_point: bool) -> Result:
    outer, blocks = max(site.elements // (COLUMNS // 2), 1), COLUMNS // _BLOCK
    inputs = [
        site.weight(outer, blocks, _BLOCK // 2, revealing=True),
        _scales(site, outer * blocks),
    ]
    if zero_point:
        inputs.append(site.constant(site.rng.integers(0, 256, outer), "uint8"))
    y = site.op(
        "com.microsoft.MatMulNBits",
        site.op("Sign", site.x),
        *inputs,
        K=COLUMNS,
        N=outer,
        bits=4,
        block_size=_BLOCK,
        accuracy_level=accuracy_level,
    )
    return site.per_row(y, outer, dtype="float32", scale=32)
