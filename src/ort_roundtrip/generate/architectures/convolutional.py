"""A convolutional network with a pyramid and two heads. Its sizes are batch, height and width."""

from typing import Any

import numpy as np

from ort_roundtrip.generate.architectures.family import Feeder, family
from ort_roundtrip.generate.architectures.net import Net
from ort_roundtrip.values.architecture import Architecture
from ort_roundtrip.values.arrays import Feed

_STEM, _CLASSES = 16, 10
_POOLS: dict[str, tuple[str, dict[str, Any]]] = {
    "max": ("MaxPool", {"kernel_shape": [3, 3], "pads": [1] * 4}),
    "average": ("AveragePool", {"kernel_shape": [2, 2]}),
}


@family(
    *("exporter", "block", "pool"),
    runs=[((1, 224, 224), (2, 33, 47)), ((2, 32, 32), (1, 17, 9)), ((1, 50, 64), (3, 25, 25))],
    precisions=("float32", "float16", "dynamic-int8", "qdq", "qoperator"),
)
def convolutional(net: Net, model: Architecture) -> Feeder:
    channels, (pool, window) = model.width // 2, _POOLS[model.pool]

    def conv(name: str, x: str, ins: int, outs: int, side: int, **more: Any) -> str:
        kernel = net.weight(name, outs, ins, side, side, terms=ins * side**2)
        bias = net.weight(f"{name}.bias", outs) / 8
        return net.layer("Conv", x, kernel, bias, pads=[side // 2] * 4, **more)

    def residual(n: int, x: str) -> str:
        y = conv(f"{n}.first", x, channels, channels, 3, then="Relu")
        return net.layer("Add", conv(f"{n}.second", y, channels, channels, 3), x, then="Relu")

    def depthwise(n: int, x: str) -> str:
        y = conv(f"{n}.expand", x, channels, 4 * channels, 1, then="Clip")
        y = conv(f"{n}.depthwise", y, 1, 4 * channels, 3, group=4 * channels, then="Clip")
        return net.layer("Add", conv(f"{n}.project", y, 4 * channels, channels, 1), x)

    pixels = net.input("pixel_values", "batch", 3, "height", "width")
    stem = conv("stem", pixels, 3, _STEM, 3, strides=[2, 2], then="Relu")
    fine = net.layer(pool, stem, strides=[2, 2], ceil_mode=1, **window)
    x = conv("down", fine, _STEM, channels, 3, strides=[2, 2], then="Relu")
    for n in range(model.layers):
        x = (residual if model.block == "residual" else depthwise)(n, x)

    sizes = net.shape(net.size(fine, 0), _STEM, net.size(fine, 2), net.size(fine, 3))
    coarse = net.layer(
        "Resize", conv("lateral", x, channels, _STEM, 1), "", "", sizes, mode="linear"
    )
    heatmap = conv("heatmap", net.layer("Add", coarse, fine), _STEM, 2, 1)
    if net.is_dynamo:
        pooled = net.op("ReduceMean", x, [-1, -2])
    else:
        pooled = net.layer("GlobalAveragePool", x)
    rows = net.op("Reshape", pooled, net.shape(net.size(x, 0), channels))
    weight = net.weight("classes", _CLASSES, channels, terms=channels)
    logits = net.layer("Gemm", rows, weight, net.weight("classes.bias", _CLASSES), transB=1)
    net.output("logits", logits, "batch", _CLASSES)
    net.output("heatmap", heatmap, "batch", 2, None, None)

    def feeder(rng: np.random.Generator, batch: int, height: int = 32, width: int = 0) -> Feed:
        return {pixels: rng.uniform(-2, 2, (batch, 3, height, width or height)).astype(net.dtype)}

    return feeder
